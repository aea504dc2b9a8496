package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// faults holds up and fails the calls of one node's instances, and logs them.
type faults struct{ dir, node string }

func (f faults) intercept(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler,
) (reply any, err error) {
	call := path.Base(info.FullMethod)
	about, hasVolume := request.(interface{ GetVolumeId() string })
	if hasVolume && strings.HasSuffix(call, "ublishVolume") {
		// A controller's call is about the node that it names, wherever it runs.
		node := f.node
		if target, ok := request.(interface{ GetNodeId() string }); ok {
			node = target.GetNodeId()
		}
		subject := fmt.Sprintf("%s %s %s", call, about.GetVolumeId(), node)
		f.log("begin " + subject)
		defer func() {
			if err != nil {
				f.log("fail " + subject)
				return
			}
			f.log("end " + subject)
		}()
	}
	if err := f.apply(call); err != nil {
		return nil, err
	}
	return next(ctx, request)
}

func (f faults) apply(call string) error {
	name := call + "@" + f.node
	for exists(filepath.Join(f.dir, "hold", name)) {
		time.Sleep(50 * time.Millisecond)
	}
	text, err := os.ReadFile(filepath.Join(f.dir, "delay", name))
	if err == nil {
		delay, err := time.ParseDuration(string(text))
		if err != nil {
			return err
		}
		time.Sleep(delay)
	}
	if exists(filepath.Join(f.dir, "fail", name)) {
		return status.Error(codes.Internal, "the storage is out of order")
	}
	return nil
}

func (f faults) log(line string) {
	file, err := os.OpenFile(filepath.Join(f.dir, "calls"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	if _, err := file.WriteString(line + "\n"); err != nil {
		log.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Command csiplugin is a CSI plugin for tests, whose calls can be made slow or
// made to fail. It is a module of its own, to keep gRPC out of the product's.
//
// All of its instances share one directory, which stands for the storage:
//
//	data/<volume>/             what the volume holds
//	attached/<volume>@<node>   exists while the volume is attached to the node
//	hold/<call>@<node>         the call does not go on while this exists
//	delay/<call>@<node>        the call takes as long as this says, such as "2s"
//	fail/<call>@<node>         the call fails while this exists
//	calls                      a line for the beginning and the end of each call
//
// The call "Start" is the time before the plugin listens. The plugin dies at
// once when it is signalled, in the middle of a call too.
package main

import (
	"flag"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
)

func main() {
	dir := flag.String("storage", "", "the directory that all instances share")
	node := flag.String("node", "", "the name of this node")
	id := flag.String("id", "", "the id of the csi_plugin block")
	kind := flag.String("type", "node", "the type of the csi_plugin block")
	attaches := flag.Bool("attach", false, "volumes need a controller to attach them")
	flag.Parse()

	// The socket is <data_dir>/client/csi/plugins/<allocation>/csi.sock.
	socket := strings.TrimPrefix(os.Getenv("CSI_ENDPOINT"), "unix://")
	mountDir := filepath.Join(socket, "../../..", *kind, *id)
	faults := faults{dir: *dir, node: *node}

	server := grpc.NewServer(grpc.UnaryInterceptor(faults.intercept))
	csi.RegisterIdentityServer(server, identity{attaches: *attaches})
	csi.RegisterControllerServer(server, &controller{dir: *dir})
	csi.RegisterNodeServer(server, mounter{dir: *dir, node: *node, mountDir: mountDir})

	if err := faults.apply("Start"); err != nil {
		log.Fatal(err)
	}
	// A restarted task finds the socket of its last run.
	if err := os.RemoveAll(socket); err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(server.Serve(listener))
}

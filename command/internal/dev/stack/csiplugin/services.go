package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type identity struct {
	csi.UnimplementedIdentityServer
	attaches bool
}

func (identity) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "test.nomad-ext", VendorVersion: "1"}, nil
}

func (identity) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

func (i identity) GetPluginCapabilities(
	context.Context, *csi.GetPluginCapabilitiesRequest,
) (*csi.GetPluginCapabilitiesResponse, error) {
	if !i.attaches {
		return &csi.GetPluginCapabilitiesResponse{}, nil
	}
	service := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
	capability := &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: service}}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{capability}}, nil
}

// controller attaches and detaches volumes.
type controller struct {
	csi.UnimplementedControllerServer
	dir       string
	attaching sync.Mutex
}

func (*controller) ControllerGetCapabilities(
	context.Context, *csi.ControllerGetCapabilitiesRequest,
) (*csi.ControllerGetCapabilitiesResponse, error) {
	rpc := &csi.ControllerServiceCapability_RPC{Type: csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME}
	capability := &csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: rpc}}
	return &csi.ControllerGetCapabilitiesResponse{Capabilities: []*csi.ControllerServiceCapability{capability}}, nil
}

func (*controller) ValidateVolumeCapabilities(
	_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest,
) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	confirmed := &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.VolumeCapabilities}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: confirmed}, nil
}

// ControllerPublishVolume refuses a single-node volume to a second node, as block storage does.
func (c *controller) ControllerPublishVolume(
	_ context.Context, r *csi.ControllerPublishVolumeRequest,
) (*csi.ControllerPublishVolumeResponse, error) {
	c.attaching.Lock()
	defer c.attaching.Unlock()
	attachment := c.attachment(r.VolumeId, r.NodeId)
	existing, err := filepath.Glob(c.attachment(r.VolumeId, "*"))
	if err != nil {
		return nil, err
	}
	singleNode := r.VolumeCapability.GetAccessMode().GetMode() <= csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	if singleNode && len(existing) > 0 && existing[0] != attachment {
		return nil, status.Errorf(codes.FailedPrecondition, "already attached: %s", filepath.Base(existing[0]))
	}
	return &csi.ControllerPublishVolumeResponse{}, os.WriteFile(attachment, nil, 0o644)
}

func (c *controller) ControllerUnpublishVolume(
	_ context.Context, r *csi.ControllerUnpublishVolumeRequest,
) (*csi.ControllerUnpublishVolumeResponse, error) {
	return &csi.ControllerUnpublishVolumeResponse{}, os.RemoveAll(c.attachment(r.VolumeId, r.NodeId))
}

func (c *controller) attachment(volume, node string) string {
	return filepath.Join(c.dir, "attached", volume+"@"+node)
}

// mounter bind-mounts volumes on one node.
type mounter struct {
	csi.UnimplementedNodeServer
	dir, node, mountDir string
}

func (m mounter) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: m.node}, nil
}

func (mounter) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (m mounter) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	source := filepath.Join(m.dir, "data", r.VolumeId)
	target := m.onHost(r.TargetPath)
	if err := os.MkdirAll(target, 0o755); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, syscall.Mount(source, target, "", syscall.MS_BIND, "")
}

// NodeUnpublishVolume succeeds for a volume that is not mounted, as the specification asks.
func (m mounter) NodeUnpublishVolume(
	_ context.Context, r *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	target := m.onHost(r.TargetPath)
	if !exists(target) {
		return &csi.NodeUnpublishVolumeResponse{}, nil
	}
	err := syscall.Unmount(target, 0)
	if err != nil && !errors.Is(err, syscall.EINVAL) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, os.Remove(target)
}

// onHost translates a path that Nomad means for a plugin in a container. This
// one runs under raw_exec, because privileged containers are often refused.
func (m mounter) onHost(target string) string {
	return filepath.Join(m.mountDir, strings.TrimPrefix(target, "/local/csi"))
}

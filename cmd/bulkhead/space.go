package main

import (
	"errors"

	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// spaceFlags limit the disk space of workspaces.
type spaceFlags struct {
	WorkspaceMaxMiB     mebibytes `name:"workspace-max-mib" env:"BULKHEAD_WORKSPACE_MAX_MIB" default:"2048" help:"Largest size of one workspace, in MiB."`
	WorkspaceMinFreeMiB mebibytes `name:"workspace-min-free-mib" env:"BULKHEAD_WORKSPACE_MIN_FREE_MIB" default:"1024" help:"Free space that workspaces must leave on their disk, in MiB."`
}

type mebibytes int64

// Validate is called by the parser. The upper bound is 512 TiB.
func (m mebibytes) Validate() error {
	if m < 1 || m > 1<<29 {
		return errors.New("must be a number of MiB from 1 to 536870912")
	}
	return nil
}

func (f spaceFlags) limits() workspace.Limits {
	return workspace.Limits{Size: int64(f.WorkspaceMaxMiB) << 20, MinFree: int64(f.WorkspaceMinFreeMiB) << 20}
}

// Package version reports the version of the Spillway module in this program.
package version

import (
	"runtime/debug"
	"sync"
)

const module = "github.com/spillway-go/spillway"

// release is set by the linker in `make build`.
var release string

// String is the module's version, whether it is the program or a dependency.
var String = sync.OnceValue(func() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
})

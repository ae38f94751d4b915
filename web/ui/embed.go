// Package ui holds the built console. The assets in dist are committed, so
// that Go alone builds the control plane; `npm run build` regenerates them.
package ui

import (
	"embed"
	"io/fs"
)

//go:embed all:dist
var dist embed.FS

// Assets returns the console's files, with index.html at the root. The files
// under assets/ have content hashes in their names, and may be cached indefinitely.
func Assets() fs.FS {
	assets, err := fs.Sub(dist, "dist")
	if err != nil {
		panic(err) // Sub fails only on a malformed path, and this one is a constant.
	}
	return assets
}

//go:build !linux

package rulesource

// isOpenForWriting returns false, because only Linux exposes this.
func isOpenForWriting(string) bool { return false }

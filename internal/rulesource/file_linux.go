package rulesource

import (
	"os"
	"syscall"
)

// isOpenForWriting reports whether a process is known to have the file open for writing. Linux then
// refuses a read lease, which only the file's owner may request. Closing the file releases the lease.
func isOpenForWriting(name string) bool {
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	_, _, errno := syscall.Syscall(syscall.SYS_FCNTL, file.Fd(), syscall.F_SETLEASE, syscall.F_RDLCK)
	return errno == syscall.EAGAIN
}

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	advisoryLockCount     = 16
	connectionsPerReplica = 32
)

// startPostgres creates a cluster in directory and starts it on a free loopback port.
func startPostgres(directory string) (url string, stop func(), err error) {
	// Debian does not put the server programs on PATH.
	program, err := exec.LookPath("pg_ctl")
	if installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl"); len(installed) > 0 {
		program = slices.Max(installed)
	} else if err != nil {
		return "", nil, fmt.Errorf("the postgres scenario requires the PostgreSQL server: %w", err)
	}
	credential, err := chownToUnprivilegedUser(directory)
	if err != nil {
		return "", nil, err
	}
	runPgCtl := func(args ...string) error {
		command := exec.Command(program, append(args, "--pgdata", "data")...)
		command.Dir, command.SysProcAttr = directory, &syscall.SysProcAttr{Credential: credential}
		if output, err := command.CombinedOutput(); err != nil {
			log, _ := os.ReadFile(filepath.Join(directory, "log"))
			return fmt.Errorf("pg_ctl %s: %w\n%s%s", args[0], err, output, log)
		}
		return nil
	}
	if err := runPgCtl("initdb", "-o", "--no-sync --auth=trust --username=bench --locale=C"); err != nil {
		return "", nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	port := listener.Addr().(*net.TCPAddr).Port
	listener.Close()
	options := fmt.Sprintf("-h 127.0.0.1 -p %d -c unix_socket_directories= -c max_connections=200", port)
	if err := runPgCtl("start", "--wait", "--log", "log", "-o", options); err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("postgres://bench@127.0.0.1:%d/postgres?sslmode=disable", port), func() {
		if err := runPgCtl("stop", "--mode", "immediate"); err != nil {
			fmt.Fprintln(os.Stderr, "overload:", err)
		}
	}, nil
}

// chownToUnprivilegedUser transfers directory to the user nobody and returns that user's
// credential, because PostgreSQL does not run as root. It returns nil if the caller is not root.
func chownToUnprivilegedUser(directory string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(directory, uid, gid)
}

// advisoryLocks assigns each query the lock with the fewest queries. With random
// assignment some locks would be idle while others have a queue, and no limiter
// could reach the capacity that goodput is scored against.
type advisoryLocks struct {
	mu          sync.Mutex
	queryCounts [advisoryLockCount]int
}

func (l *advisoryLocks) assignLock() (index int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	index = slices.Index(l.queryCounts[:], slices.Min(l.queryCounts[:]))
	l.queryCounts[index]++
	return index
}

func (l *advisoryLocks) releaseLock(index int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queryCounts[index]--
}

// newPostgresHandler returns one replica, with its own connection pool. Each request
// holds an advisory lock during a pg_sleep, so the bottleneck uses no CPU.
func newPostgresHandler(url string, locks *advisoryLocks, serviceTime time.Duration) (http.Handler, error) {
	pool, err := pgxpool.New(context.Background(), fmt.Sprintf("%s&pool_min_conns=%[2]d&pool_max_conns=%[2]d", url, connectionsPerReplica))
	if err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := pool.Acquire(r.Context())
		if err != nil {
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		defer conn.Release()
		index := locks.assignLock()
		defer locks.releaseLock(index)
		// Cancellation would close the connection, and each reconnection forks a server process.
		if _, err := conn.Exec(context.WithoutCancel(r.Context()), "SELECT pg_sleep($2) FROM pg_advisory_xact_lock($1)",
			index, sampleLogNormal(serviceTime).Seconds()); err != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}), pool.Ping(context.Background())
}

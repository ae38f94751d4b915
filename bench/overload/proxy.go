package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// buildAgent compiles cmd/agent into directory and returns the program's path.
func buildAgent(directory string) (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/spillway-go/spillway").Output()
	if err != nil {
		return "", fmt.Errorf("locate the Spillway module (run in bench/, or set -agent): %w", err)
	}
	program := filepath.Join(directory, "agent")
	if output, err := exec.Command("go", "build", "-C", strings.TrimSpace(string(root)), "-o", program, "./cmd/agent").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build cmd/agent: %w\n%s", err, output)
	}
	return program, nil
}

// startProxies starts one agent process in front of each replica, with no rules,
// and replaces r.addresses with the agents' addresses.
func (r *run) startProxies(program string) error {
	for i, upstream := range r.addresses {
		proxy := exec.Command(program, "--service", "bench", "--listen", "127.0.0.1:0", "--upstream", "http://"+upstream)
		proxy.Stderr = os.Stderr
		out, errOut := proxy.StdoutPipe()
		if err := errors.Join(errOut, proxy.Start()); err != nil {
			return err
		}
		r.proxies = append(r.proxies, proxy.Process)
		if _, err := fmt.Fscanf(bufio.NewReader(out), "Proxy: http://%s", &r.addresses[i]); err != nil {
			return fmt.Errorf("read the proxy address from %s: %w", program, err)
		}
	}
	return nil
}

func (r *run) stopProxies() {
	for _, proxy := range r.proxies {
		_ = proxy.Kill()
		_, _ = proxy.Wait()
	}
	fmt.Printf("the proxies used %.2f cores and the load generator %.2f; a CPU scenario is scored on the remainder\n",
		r.proxyCPU.Seconds()/r.to.Seconds(), r.generatorCPU.Seconds()/r.to.Seconds())
}

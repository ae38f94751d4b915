//go:build external

package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

// startDemo returns the lines that the demo prints, by their first word.
func startDemo(t *testing.T) (*process, map[string]string) {
	demo := start(t, controlplaneBinary(t), "--demo", "--listen", "127.0.0.1:0", "--etcd-listen", "127.0.0.1:0")
	lines := map[string]string{}
	for scanner := bufio.NewScanner(demo.printed); lines["etcdctl"] == "" && scanner.Scan(); {
		if fields := strings.Fields(scanner.Text()); len(fields) > 0 {
			lines[fields[0]] = scanner.Text()
		}
	}
	return demo, lines
}

func TestPrintedDemoCommandsRun(t *testing.T) {
	demo, lines := startDemo(t)
	if !strings.Contains(lines["Log"], "/#/login?code=") {
		t.Fatalf("no login link in %q", lines)
	}
	runPrintedCommand := func(program string) string {
		out, err := exec.Command("sh", "-c", lines[program]).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", lines[program], err, out)
		}
		return string(out)
	}

	for i, expected := range []string{"200", "200", "200", "200", "200", "429"} {
		if out := runPrintedCommand("curl"); !strings.Contains(out, "HTTP/1.1 "+expected) {
			t.Fatalf("call %d: expected %s, got %s", i+1, expected, out)
		}
	}
	runPrintedCommand("etcdctl")
	assert.WaitUntil(t, "alice's limit is raised", func() bool { return strings.Contains(runPrintedCommand("curl"), "HTTP/1.1 200") })
	if out := runPrintedCommand("curl"); !strings.Contains(out, "X-Ratelimit-Limit: 100") {
		t.Fatalf("after the override: %s", out)
	}

	_ = demo.Process.Signal(os.Interrupt)
	if err := demo.Wait(); err != nil {
		t.Fatalf("the demo did not stop cleanly: %v", err)
	}
}

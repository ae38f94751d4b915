package spillctl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/spillctl/replay"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestReplayOfServiceDirectory(t *testing.T) {
	directory := t.TempDir()
	assert.OK(t, os.WriteFile(filepath.Join(directory, "api.yaml"), []byte(perUser), 0o600))
	assert.OK(t, os.WriteFile(filepath.Join(directory, "_overrides.yaml"), []byte("api: {\"user:alice\": {rate: 12}}"), 0o600))
	s := shell{t: t, stdin: "at,path\n" + strings.Repeat("1706724000,/?user=alice\n1706724000,/?user=bob\n", 15) + "cut\n"}

	report := runJSON[replay.Report](s, "replay", "--rules", directory, "--time-column", "at", "-")
	if report.Allowed != 22 || report.Refused != 8 {
		t.Errorf("allowed %d and refused %d, expected 22 and 8", report.Allowed, report.Refused)
	}
	s.assertOutput("user:bob          api   5", "replay", "--rules", directory, "--time-column", "at")
	s.assertOutput("standard input: line 32", "replay", "--rules", directory, "--time-column", "at")
	s.assertExit(exitInvalid, "--time-column", "replay", "--rules", directory)
}

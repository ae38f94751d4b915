package rulesource

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/sinktest"
)

const (
	firstRule = "- name: a\n  rate: 100\n"
	twoRules  = firstRule + "- name: b\n  rate: 200\n"
)

func write(t *testing.T, name, text string) {
	t.Helper()
	assert.OK(t, os.MkdirAll(filepath.Dir(name), 0o700))
	assert.OK(t, os.WriteFile(name, []byte(text), 0o600))
}

// withFile runs scenario in virtual time, with a file that contains twoRules.
func withFile(t *testing.T, scenario func(t *testing.T, name string, s running)) {
	synctest.Test(t, func(t *testing.T) {
		name := filepath.Join(t.TempDir(), "rules.yaml")
		write(t, name, twoRules)
		s := start(t, Config{File: name})
		s.assertState("a=100 b=200")
		scenario(t, name, s)
	})
}

func TestFileIsReloadedHoweverItIsReplaced(t *testing.T) {
	withFile(t, func(t *testing.T, name string, s running) {
		dir, edited := filepath.Dir(name), func(rate string) string { return strings.Replace(twoRules, "100", rate, 1) }
		write(t, name, edited("101"))
		time.Sleep(time.Second)
		s.assertState("a=101 b=200")

		write(t, name+"~", "{name: a, rate: 102}")
		assert.OK(t, os.Rename(name+"~", name))
		time.Sleep(time.Second)
		s.assertState("a=102")

		// A ConfigMap's file is a link through ..data, which is swapped.
		assert.OK(t, os.Remove(name))
		assert.OK(t, os.Symlink("..data/rules.yaml", name))
		for _, rate := range []string{"103", "104"} {
			write(t, filepath.Join(dir, rate, "rules.yaml"), edited(rate))
			assert.OK(t, os.Symlink(rate, filepath.Join(dir, "..data_tmp")))
			assert.OK(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
			time.Sleep(time.Second)
			s.assertState("a=" + rate + " b=200")
		}
	})
}

func TestTruncatedFileKeepsActiveRules(t *testing.T) {
	withFile(t, func(t *testing.T, name string, s running) {
		for _, whole := range []string{twoRules, strings.Replace(twoRules, "100", "555", 1)} {
			for length := range len(whole) {
				write(t, name, whole[:length])
				time.Sleep(2 * time.Second)
				s.assertState("a=100 b=200")
			}
		}
		write(t, name, twoRules)
		time.Sleep(time.Minute)
		if status := s.Status(); s.sink.SetRulesCount != 1 || status.ReloadErrors != 0 {
			t.Errorf("%d reloads; %+v", s.sink.SetRulesCount, status)
		}
	})
}

func TestPersistentlyInvalidFileIsReported(t *testing.T) {
	withFile(t, func(t *testing.T, name string, s running) {
		for expected, invalidateFile := range map[string]func(){
			"is empty":         func() { write(t, name, "") },
			"line 2":           func() { write(t, name, "- name: a\n  raet: 1\n") },
			"middle of a line": func() { write(t, name, twoRules[:len(twoRules)-2]) },
			"no such file":     func() { assert.OK(t, os.Remove(name)) },
		} {
			invalidateFile()
			time.Sleep(time.Minute)
			s.assertState("a=100 b=200")
			if !strings.Contains(s.problems(), expected) {
				t.Errorf("problems: %s, expected %q", s.problems(), expected)
			}
			write(t, name, twoRules)
			time.Sleep(time.Second)
			s.assertNoProblems()
		}
		if got := s.Status().ReloadErrors; got != 4 {
			t.Errorf("%d reload errors", got)
		}
	})
}

func TestRulesCanBeRemovedFromAFile(t *testing.T) {
	withFile(t, func(t *testing.T, name string, s running) {
		for _, step := range [][2]string{{firstRule, "a=100"}, {"[]", ""}, {"rate: 1", "rules=1"}} {
			write(t, name, step[0])
			time.Sleep(4 * time.Second)
			s.assertState(step[1])
		}
	})
}

func TestReloadWaitsForOpenWriter(t *testing.T) {
	withFile(t, func(t *testing.T, name string, s running) {
		file, err := os.Create(name)
		assert.OK(t, err)
		_, err = file.WriteString(firstRule)
		assert.OK(t, err)
		// Only Linux tells whether a file is open for writing.
		time.Sleep(map[bool]time.Duration{true: 20 * time.Second, false: time.Second}[runtime.GOOS == "linux"])
		s.assertState("a=100 b=200")
		assert.OK(t, file.Close())
		time.Sleep(4 * time.Second)
		s.assertState("a=100")
	})
}

func TestAnInvalidFileAtStartIsAnError(t *testing.T) {
	name := filepath.Join(t.TempDir(), "rules.yaml")
	write(t, name, "rate: 1\nbrust: 2\n")
	if _, err := Start(t.Context(), Config{Service: "shop", File: name}, sinktest.NewRecorder()); err == nil || !strings.Contains(err.Error(), name+": line 2") {
		t.Errorf("got %v", err)
	}
}

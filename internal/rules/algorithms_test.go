package rules

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/pkg/limiter"
)

func TestEveryAlgorithmParsesAndHasDescription(t *testing.T) {
	for _, algorithm := range limiter.Algorithms() {
		rule := mustRule(t, "{rate: 1, algorithm: "+algorithm.String()+"}")
		if rule.Algorithm != algorithm {
			t.Errorf("%v parses as %v", algorithm, rule.Algorithm)
		}
		if strings.Contains(rule.describeAlgorithm(), algorithm.String()) {
			t.Errorf("describeAlgorithm has no case for %v", algorithm)
		}
	}
}

// A file that lists algorithms must list all of them. The JSON Schema is checked
// by TestSchemaAndReferenceHaveEveryField.
func TestDocsAndConsoleListEveryAlgorithm(t *testing.T) {
	repository := os.DirFS("../..")
	assertListsAll := func(path, text, quote string) {
		for _, algorithm := range limiter.Algorithms() {
			if !strings.Contains(text, quote+algorithm.String()+quote) {
				t.Errorf("%s does not list %v", path, algorithm)
			}
		}
	}
	for _, path := range []string{"docs/rules.md", "docs/algorithms.md"} {
		text, err := fs.ReadFile(repository, path)
		if err != nil {
			t.Fatal(err)
		}
		assertListsAll(path, string(text), "`")
	}
	listCount := 0
	err := fs.WalkDir(repository, "web/ui/src", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(path, ".test.") {
			return err
		}
		text, err := fs.ReadFile(repository, path)
		if strings.Contains(string(text), `"sliding_window"`) {
			listCount++
			assertListsAll(path, string(text), `"`)
		}
		return err
	})
	if err != nil || listCount == 0 {
		t.Errorf("found %d lists of algorithms in the console, error %v", listCount, err)
	}
}

package spillctl

import (
	"path/filepath"
	"testing"
)

func TestValidate(t *testing.T) {
	s := shell{t: t, stdin: "rate: 5"}
	dir := writeDirectory(t, "a.yaml", "name: x\nrate: 1\n", "b.JSON", `{"name": "x", "rate": 2}`)
	a, b := filepath.Join(dir, "a.yaml"), filepath.Join(dir, "b.JSON")
	s.assertOutput("b.JSON: valid, 1 rule", "validate", a, b)
	s.assertExit(exitInvalid, `b.JSON: document "a" already has a rule named "x"`, "validate", dir)
	s.assertExit(exitInvalid, "cannot read the file", "validate", a, a+".missing")
	if got := runJSON[validation](s, "validate", "-"); !got.Valid || got.Files[0].Rules[0].Name != "stdin" {
		t.Errorf("got %+v", got)
	}

	for expected, files := range map[string][]string{
		`a.yaml: line 2, column 1: `:       {"a.yaml", "rate: 1\nbrust: 2"},
		`_settings.yaml: line 1`:           {"_settings.yaml", "mode: of"},
		`is already given in`:              {"a.yaml", "rate: 1", "a.json", `{"rate": 1}`},
		`holds no .yaml`:                   {"README.md", "", ".git/a.yaml", "rate: 1"},
		`subdirectory of one service`:      {"shop/old/a.yaml", "rate: 1"},
		`service name "my shop"`:           {"my shop/a.yaml", "rate: 1"},
		`_overrides.yaml: line 3, column`:  {"_overrides.yaml", "a:\n  x: {rate: 1}\n  y: {raet: 1}\n"},
		`write each rule's name`:           {"_overrides.yaml", "- rate: 1\n"},
		`a tab is used to indent`:          {"_overrides.yaml", "a:\n\tx: {rate: 1}\n"},
		`the file is empty`:                {"_overrides.yaml", ""},
		`no request has this key`:          {"a.yaml", perUser, "_overrides.yaml", "a: {alice: {rate: 1}}"},
		`this override is already given i`: {"a.yaml", "key: '{ip}'\nrate: 1", "_overrides.yaml", "a: {'2001:db8::1': {rate: 1}, '2001:db8::2': {rate: 2}}"},
	} {
		s.assertExit(exitInvalid, expected, "validate", writeDirectory(t, files...))
	}
}

package rules

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the expected messages in testdata/problems.txt")

const problemsFile = "testdata/problems.txt"

// problemCases returns each invalid document with its expected error message.
func problemCases(t testing.TB) (documents, messages []string) {
	text, err := os.ReadFile(problemsFile)
	if err != nil {
		t.Fatal(err)
	}
	for entry := range strings.SplitSeq(string(text), "====\n") {
		document, message, _ := strings.Cut(entry, "----\n")
		documents, messages = append(documents, document), append(messages, message)
	}
	return documents, messages
}

func TestMessages(t *testing.T) {
	documents, messages := problemCases(t)
	var entries []string
	for i, document := range documents {
		_, err := Parse("doc", []byte(document))
		if _, ok := errors.AsType[*Error](err); !ok {
			t.Errorf("%sgave %v, expected an *Error", document, err)
		}
		got := fmt.Sprintln(err)
		if got != messages[i] && !*update {
			t.Errorf("%sgot:  %swant: %s", document, got, messages[i])
		}
		entries = append(entries, document+"----\n"+got)
	}
	if *update {
		if err := os.WriteFile(problemsFile, []byte(strings.Join(entries, "====\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func assertError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %.300v, expected an error with %q", err, text)
	}
}

func TestInputLimits(t *testing.T) {
	aliasExpansion := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		aliasExpansion += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	when := func(condition string) string { return "rate: 1\nmatch:\n  when: '" + condition + "'" }
	for _, tt := range []struct{ document, expected string }{
		{"rate: 1\n#" + strings.Repeat("x", MaxDocumentBytes), "limit of 1 MiB"},
		{strings.Repeat("[", 100_000), "depth 32"},
		{strings.Repeat("- ", 100_000), "depth 32"},
		{"&loop [*loop]", "depth 32"},
		{"- [" + strings.Repeat("1,", 500_000) + "1]", "limit of 200000 fields and list items"},
		{aliasExpansion, "aliases expand"},
		{strings.Repeat("- rate: 1\n", MaxRules+1), "limit of 10000 rules"},
		{when(strings.Repeat("has(ip) && ", 400) + "true"), "limit of 1000 nodes"},
		{when(strings.Repeat("(", 100_000)), "when:"},
		{when(`path matches "` + strings.Repeat("a{1000}", 30) + `"`), "limit of 1 MiB once compiled"},
		{"rate: 1\noverrides:\n" + strings.Repeat(`- {rate: 2, when: 'path matches "[\\pL]{150}"'}`+"\n", 100), "limit of 32 MiB once compiled"},
		{"rate: 1\nkey: k" + strings.Repeat("{ip}", 9), "limit of 8 attributes"},
		{"rate: 1\nmatch: {path: " + strings.Repeat("/a", 2000) + "}", "limit of 2048 bytes"},
		{"rate: " + strings.Repeat("9", 100_000), "too long"},
		{strings.Repeat("- nonsense: 1\n", 5000), "checking stopped after 50 problems"},
	} {
		_, err := Parse("doc", []byte(tt.document))
		assertError(t, err, tt.expected)
	}
}

func TestAFullDocumentOfOverridesIsWithinTheLimits(t *testing.T) {
	document := []byte(`[{"key":"{query.a}","rate":1,"overrides":[`)
	n := 0
	for ; len(document) < MaxDocumentBytes-30; n++ {
		document = fmt.Appendf(document, "{key: %x,rate: 2},", n)
	}
	parsed, err := Parse("doc", append(document, "]}]"...))
	if err != nil || len(parsed[0].Overrides) != n {
		t.Fatalf("got %.300v, expected a rule with %d overrides", err, n)
	}
}

func TestCheckingAllocatesInProportionToTheText(t *testing.T) {
	const size, maxBytesPerInputByte = 64 << 10, 400
	for _, parts := range [][3]string{
		{"[", "1,", "1]"},
		{"\n {", "a,", "a}"},
		{"- [", "1,", "1]"},
		{"[{rate: 1, key: '{ip}', overrides: [", "{rate: 2},", "]}]"},
		{"rate: 1\noverrides:\n", "- {rate: 2, when: 'query.a" + strings.Repeat("+1", 490) + ">1'}\n", ""},
	} {
		document := []byte(parts[0] + strings.Repeat(parts[1], size/len(parts[1])) + parts[2])
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = Parse("doc", document)
		runtime.ReadMemStats(&after)
		if each := (after.TotalAlloc - before.TotalAlloc) / size; each > maxBytesPerInputByte {
			t.Errorf("%.30q: %d bytes allocated for each byte, expected at most %d", document, each, maxBytesPerInputByte)
		}
	}
}

func TestPositionsInFlowStyle(t *testing.T) {
	for document, expected := range map[string]string{
		`{"rate": "x"}`:             "line 1, column 10:",
		"\ufeff\r\n  [{rate: x}]":   "line 2, column 11:",
		"{rate: 1,\n  burst: x}":    "line 2, column 10:",
		"{rate: 1}\n---\n{rate: x}": "line 3, column 8:",
		"{rate: @}":                 "line 1, column 8:",
	} {
		_, err := Parse("doc", []byte(document))
		assertError(t, err, expected)
	}
}

func TestInvalidEncoding(t *testing.T) {
	_, err := Parse("doc", []byte("rate: 1\nname: caf\xe9 noir\n"))
	assertError(t, err, "line 2")
	assertError(t, err, "save it as UTF-8")
}

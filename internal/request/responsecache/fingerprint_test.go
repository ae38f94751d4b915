package responsecache

import (
	"net/http"
	"testing"
)

func TestFingerprintsSeparateParts(t *testing.T) {
	seen := map[[32]byte]int{}
	for i, print := range [][32]byte{
		Fingerprint(nil, "ab"), Fingerprint(nil, "a", "b"), Fingerprint(nil, "ab", ""),
		Fingerprint(http.Header{"b": nil}, "a"), Fingerprint(http.Header{"a": {"b"}}), Fingerprint(http.Header{"a": {"b", ""}}),
		Fingerprint(http.Header{"a": {"c"}, "b": nil}), Fingerprint(http.Header{"a": nil, "b": {"c"}}),
	} {
		if earlier, ok := seen[print]; ok {
			t.Errorf("fingerprints %d and %d are the same", earlier, i)
		}
		seen[print] = i
	}
}

package identity

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/testing/geotest"
)

func TestCountry(t *testing.T) {
	path := filepath.Join(t.TempDir(), "country.mmdb")
	if err := os.WriteFile(path, geotest.Database("SE"), 0o600); err != nil {
		t.Fatal(err)
	}
	geo, err := OpenGeo(path)
	if err != nil {
		t.Fatal(err)
	}
	// An update in place must not disturb an open database.
	if err := os.WriteFile(path, []byte("half"), 0o600); err != nil {
		t.Fatal(err)
	}
	for addr, expected := range map[string]string{"89.1.2.3": "SE", "::ffff:89.1.2.3": "SE", "192.0.2.1": "", "2001:db8::1": ""} {
		if got := geo.Country(netip.MustParseAddr(addr)); got != expected {
			t.Errorf("%s is in %q, expected %q", addr, got, expected)
		}
	}
	if got := geo.Country(netip.Addr{}) + (*Geo)(nil).Country(loopback); got != "" {
		t.Errorf("no address or no database gave %q", got)
	}
	if _, err := OpenGeo(path); err == nil || !strings.Contains(err.Error(), "not a MaxMind database") {
		t.Errorf("a damaged file gave %v", err)
	}
}

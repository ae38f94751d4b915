package identity

import (
	"fmt"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"github.com/oschwald/maxminddb-golang/v2"

	"github.com/spillway-go/spillway/internal/request/address"
)

// Geo looks up countries in a MaxMind database. A nil Geo returns "" for every address.
type Geo struct {
	path string
	db   atomic.Pointer[maxminddb.Reader]

	mu sync.Mutex
	// lastStat is the file's metadata at the last Refresh, or nil if it was missing.
	lastStat os.FileInfo
}

// OpenGeo reads a Country or City database into memory. It does not use mmap,
// because overwriting a mapped file would crash the host program.
func OpenGeo(path string) (*Geo, error) {
	g := &Geo{path: path}
	g.lastStat, _ = os.Stat(path) // read reports any error.
	if err := g.read(); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Geo) read() error {
	content, err := os.ReadFile(g.path)
	if err != nil {
		return fmt.Errorf("cannot read the GeoIP file: %w", err)
	}
	db, err := maxminddb.OpenBytes(content)
	if err != nil {
		return fmt.Errorf("%s is not a MaxMind database (%w): give an unpacked .mmdb file, such as GeoLite2-Country.mmdb", g.path, err)
	}
	g.db.Store(db)
	return nil
}

// Refresh reloads the file if it has changed. If that fails, the previous database
// stays in use, and the error is returned once.
func (g *Geo) Refresh() error {
	if g == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	before := g.lastStat
	g.lastStat, _ = os.Stat(g.path)
	if isSameFileVersion(before, g.lastStat) {
		return nil
	}
	return g.read()
}

func isSameFileVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
}

// Country returns the ISO 3166-1 code of addr's country, or "" if it is not known.
func (g *Geo) Country(addr netip.Addr) string {
	if g == nil || !addr.IsValid() {
		return ""
	}
	var code string
	if g.db.Load().Lookup(address.ExtractIPv4(addr)).DecodePath(&code, "country", "iso_code") != nil {
		return ""
	}
	return code
}

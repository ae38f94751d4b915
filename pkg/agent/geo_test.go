package agent_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/geotest"
	"github.com/spillway-go/spillway/pkg/agent"
)

func TestAReplacedGeoIPFileTakesEffect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "country.mmdb")
		// geoipupdate replaces the file by renaming, too.
		replace := func(content []byte) {
			assert.Equal(t, "writing", os.WriteFile(file+".temporary", content, 0o600), nil)
			assert.Equal(t, "renaming", os.Rename(file+".temporary", file), nil)
		}
		replace(geotest.Database("SE"))
		r := newFixture(t, `{match: {when: geo.country == "NO"}, rate: 0}`, agent.Config{GeoIPFile: file}, handleHello)
		soon := func(status int) {
			t.Helper()
			time.Sleep(11 * time.Second)
			r.assertStatus(status, newGetRequest("/", "peer", "89.1.2.3:1"))
		}
		soon(200)
		replace(geotest.Database("NO"))
		soon(429)
		replace([]byte("half"))
		soon(429)
		assert.Equal(t, "a warning", r.log.Has("not a MaxMind database"), true)
		assert.Equal(t, "removing", os.Remove(file), nil)
		soon(429)
		replace(geotest.Database("SE"))
		soon(200)
	})
}

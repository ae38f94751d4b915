package catalog

import (
	"flag"
	"log"
	"testing"
)

func TestMain(m *testing.M) {
	// The command line, which is parsed later, may name another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

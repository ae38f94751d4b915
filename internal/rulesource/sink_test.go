package rulesource

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/sinktest"
)

// running is a Source for the service "shop", and its Sink.
type running struct {
	*Source
	t    *testing.T
	sink *sinktest.Recorder
}

func start(t *testing.T, config Config) running {
	t.Helper()
	if config.Service == "" {
		config.Service = "shop"
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	sink := sinktest.NewRecorder()
	s, err := Start(t.Context(), config, sink)
	assert.OK(t, err)
	t.Cleanup(s.Close)
	return running{s, t, sink}
}

// etcdConfig sets a long Wait, because the machine may be under load.
func etcdConfig(t *testing.T, endpoints ...string) Config {
	return Config{Etcd: etcdwatch.Config{Endpoints: endpoints}, StateDir: t.TempDir(), Wait: 20 * DefaultWait}
}

func (r running) assertState(expected string) {
	r.t.Helper()
	if got := r.sink.String(); got != expected {
		r.t.Fatalf("active:   %s\nexpected: %s\nstatus:   %+v", got, expected, r.Status())
	}
}

// assertStateAt requires the Sink to equal expected as soon as the source reports revision.
func (r running) assertStateAt(revision int64, expected string) {
	r.t.Helper()
	assert.WaitUntil(r.t, fmt.Sprint("the source has revision ", revision), func() bool { return r.Status().Revision >= revision })
	r.assertState(expected)
}

func (r running) waitForState(expected string) {
	r.t.Helper()
	assert.WaitUntil(r.t, "the sink holds "+expected, func() bool { return r.sink.String() == expected })
}

func (r running) problems() string { return fmt.Sprint(r.Status().Problems) }

func (r running) waitForProblem(substring string) {
	r.t.Helper()
	assert.WaitUntil(r.t, "a problem says "+substring, func() bool { return strings.Contains(r.problems(), substring) })
}

func (r running) assertNoProblems() {
	r.t.Helper()
	if problems := r.Status().Problems; len(problems) > 0 {
		r.t.Fatalf("problems: %v", problems)
	}
}

// perUser is a document whose rule can have overrides.
func perUser(rate int) string { return fmt.Sprintf("key: '{query.user}'\nrate: %d\n", rate) }

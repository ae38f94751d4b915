package access

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/etcdtest"
)

func TestEndedSessionNamesCause(t *testing.T) {
	const issuer = "https://id.example.com"
	r := New(nil, "right", assert.Must(ParseGroupMapping(issuer, []string{"sre=admin"})))
	expires := time.Date(2030, 1, 2, 3, 4, 0, 0, time.UTC)
	user := User{Issuer: issuer, Name: "user@example.com", Groups: []string{"unmapped"}}
	r.credentials.set(sessionsPrefix+hash("cookie"), []byte(etcdops.EncodeJSON(session{Format: format, User: user, Expires: expires})))
	for now, expected := range map[time.Time]string{
		expires:                   "it expired at 2030-01-02 03:04 UTC",
		expires.Add(-time.Second): "--oidc-group no longer gives a role to user@example.com",
	} {
		if _, err := r.Session("cookie", now); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("at %v: got %v, expected %q", now, err, expected)
		}
	}
}

func TestWaitForSessionOfAnotherReplica(t *testing.T) {
	etcd := etcdtest.New(t)
	r := New(etcd.Client, "right", GroupMapping{})
	stored := session{Format: format, Token: adminName, Proof: computeProof("cookie", r.admin), Expires: epoch}
	etcd.Put(sessionsPrefix+hash("cookie"), etcdops.EncodeJSON(stored))
	isApplying := make(chan struct{})
	var once sync.Once
	// The delay simulates a watch that lags behind the write.
	go r.Run(t.Context(), etcd.Client, func(update etcdkeys.Update) {
		if len(update.Entries) > 0 {
			once.Do(func() { close(isApplying) })
			time.Sleep(100 * time.Millisecond)
		}
		r.apply(update)
	}, prefix)
	<-isApplying

	r.WaitForSession(t.Context(), "cookie")
	_, err := r.Session("cookie", epoch.Add(-time.Second))
	assert.OK(t, err)
}

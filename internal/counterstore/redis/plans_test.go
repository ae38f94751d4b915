//go:build external

package redis

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/spillway-go/spillway/internal/counterstore"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/internal/testing/redistest"
	"github.com/spillway-go/spillway/pkg/limiter"
)

// rueidis closes a connection at a deadline only until it has had concurrent commands or a context
// that can be cancelled, so each case uses a new connection.
func TestAPlanCommandThatTimesOutKeepsTheConnection(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client, err := Connect(t.Context(), Config{URL: server.URL(), Deadline: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	assert.WaitUntil(t, "a connection", func() bool { return !client.pipelines[0].down.Load() })
	service := client.Service("shop", limiter.NewClock())
	defer service.Close()
	plans, counter := store{service}, service.AsStore().Counter("rule", "")
	getConnectionID := func() int64 {
		conn := client.connection.Load()
		id, err := conn.Do(context.Background(), conn.B().ClientId().Build()).AsInt64()
		if err != nil {
			t.Fatal(err)
		}
		return id
	}

	for name, send := range map[string]func(context.Context) error{
		"LoadPlans": func(ctx context.Context) error {
			_, err := plans.LoadPlans(ctx, counter, []string{"acme"})
			return err
		},
		"SavePlans": func(ctx context.Context) error {
			return plans.SavePlans(ctx, []counterstore.SavedPlan{{Counter: counter, Key: "acme", Text: "pro", TTL: time.Hour}})
		},
	} {
		if err := client.dial(); err != nil {
			t.Fatal(err)
		}
		expectedID := getConnectionID()
		// Unlike a signal, this has taken effect when it returns.
		assert.Equal(t, "the reply to CLIENT PAUSE", server.Do("CLIENT", "PAUSE", "300"), "OK")
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		err := send(ctx)
		cancel()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s returned %v", name, err)
		}
		assert.Equal(t, "the connection's id after "+name, getConnectionID(), expectedID)
	}
}

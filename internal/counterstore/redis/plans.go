package redis

import (
	"context"
	"errors"

	"github.com/redis/rueidis"

	"github.com/spillway-go/spillway/internal/counterstore"
)

var _ counterstore.PlanStore = store{}

func getPlanKey(counter counterstore.Counter, key string) string {
	return counter.(storeCounter).redisKey([]byte(key)) + ":plan"
}

// runCommands sends count commands in one pipeline. It fails at once during an outage.
func (s store) runCommands(ctx context.Context, count int, build func(rueidis.Builder, int) rueidis.Completed) ([]rueidis.RedisResult, error) {
	conn := s.client.connection.Load()
	if conn == nil || s.Outage() != nil {
		return nil, errors.New("there is no connection to Redis")
	}
	commands := make(rueidis.Commands, count)
	for i := range commands {
		commands[i] = build(conn.B(), i)
	}
	results, err := conn.sendAndWait(ctx, commands)
	if err != nil {
		return nil, err
	}
	for _, result := range results {
		if err := result.Error(); err != nil && !rueidis.IsRedisNil(err) {
			return nil, err
		}
	}
	return results, nil
}

func (s store) SavePlans(ctx context.Context, plans []counterstore.SavedPlan) error {
	_, err := s.runCommands(ctx, len(plans), func(b rueidis.Builder, i int) rueidis.Completed {
		return b.Set().Key(getPlanKey(plans[i].Counter, plans[i].Key)).Value(plans[i].Text).Px(plans[i].TTL).Build()
	})
	return err
}

func (s store) LoadPlans(ctx context.Context, counter counterstore.Counter, keys []string) ([]string, error) {
	results, err := s.runCommands(ctx, len(keys), func(b rueidis.Builder, i int) rueidis.Completed {
		return b.Get().Key(getPlanKey(counter, keys[i])).Build()
	})
	texts := make([]string, len(results))
	for i, result := range results {
		texts[i], _ = result.ToString() // The error is that of a missing key.
	}
	return texts, err
}

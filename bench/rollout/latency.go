package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
	"github.com/spillway-go/spillway/pkg/agent"
)

const (
	agentCount = 100
	roundCount = 25
	// roundInterval lets the reports, status writes and saves that follow a change finish. In this
	// benchmark they share CPU and disk with etcd.
	roundInterval = 450 * time.Millisecond
)

// watchTarget is an etcd key and the group of watchers that follow it. Every group is polled in the same
// way.
type watchTarget struct {
	name, key, format string
	// hasRate reports whether the watcher with index member has applied rate.
	hasRate func(member, rate int) bool
	samples []time.Duration
}

func measureLatency() {
	dir := must(os.MkdirTemp("", "rollout"))
	defer os.RemoveAll(dir)
	endpoint, stop := startChild("serve-controlplane", dir)
	defer stop()
	etcd := etcdwatch.Config{Endpoints: []string{endpoint}}
	operator := must(etcd.Dial(ctx))
	defer operator.Close()

	const rule = "key: '{attrs.user}'\nrate: %d"
	must(operator.Put(ctx, etcdkeys.DocumentKey(service, "api"), fmt.Sprintf(rule, 1)))
	var agents [agentCount]*agent.Agent
	var watched [agentCount]atomic.Pointer[[]byte]
	for i := range agentCount {
		agents[i] = must(agent.New(ctx, agent.Config{Service: service, Etcd: etcd.Endpoints, StateDir: filepath.Join(dir, fmt.Sprint(i)), Logger: discardLogger}))
		defer agents[i].Close()

		client := must(etcd.Dial(ctx))
		defer client.Close()
		changes := client.Watch(ctx, "/bare/", clientv3.WithPrefix())
		watched[i].Store(new([]byte))
		go func() {
			for response := range changes {
				for _, event := range response.Events {
					watched[i].Store(&event.Kv.Value)
				}
			}
		}()
	}
	limitOf := func(user string) func(int, int) bool {
		request := agent.Request{Attrs: map[string]string{"user": user}}
		return func(i, rate int) bool { return agents[i].Peek(ctx, request).Limit == float64(rate) }
	}
	watchTargets := []*watchTarget{
		{name: "bare watch", key: "/bare/api", format: rule, hasRate: func(i, rate int) bool { return string(*watched[i].Load()) == fmt.Sprintf(rule, rate) }},
		{name: "rule", key: etcdkeys.DocumentKey(service, "api"), format: rule, hasRate: limitOf("bob")},
		{name: "override", key: etcdkeys.OverrideKey(service, "api", "alice"), format: "rate: %d", hasRate: limitOf("alice")},
	}
	time.Sleep(time.Second)
	for round := range roundCount {
		for i, c := range watchTargets {
			c.measure(operator, 100+len(watchTargets)*round+i)
			time.Sleep(roundInterval)
		}
	}

	fmt.Printf("From the start of a put until each of %d has it; %d rounds; GOMAXPROCS %d\n", agentCount, roundCount, runtime.GOMAXPROCS(0))
	bare := watchTargets[0]
	for _, c := range watchTargets {
		fmt.Printf("%-10s  p50 %5.1f ms (%.2f×)  p99 %5.1f ms (%.2f×)\n", c.name, c.percentileMS(50), c.percentileMS(50)/bare.percentileMS(50), c.percentileMS(99), c.percentileMS(99)/bare.percentileMS(99))
	}
}

func (c *watchTarget) measure(operator *clientv3.Client, rate int) {
	waiting := make([]int, agentCount)
	for i := range waiting {
		waiting[i] = i
	}
	startTime := time.Now()
	go func() { must(operator.Put(ctx, c.key, fmt.Sprintf(c.format, rate))) }()
	for len(waiting) > 0 {
		time.Sleep(200 * time.Microsecond)
		waiting = slices.DeleteFunc(waiting, func(i int) bool {
			seen := c.hasRate(i, rate)
			if seen {
				c.samples = append(c.samples, time.Since(startTime))
			}
			return seen
		})
		if time.Since(startTime) > 10*time.Second {
			log.Fatalf("%s: %d never got the change", c.name, len(waiting))
		}
	}
}

func (c *watchTarget) percentileMS(percentile int) float64 {
	slices.Sort(c.samples)
	return c.samples[len(c.samples)*percentile/100].Seconds() * 1000
}

package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway-go/spillway/internal/controlplane/etcdembed"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
	"github.com/spillway-go/spillway/pkg/agent"
)

// The overrides belong to one rule, and have this many distinct texts.
const tierCount = 10

func userKey(i int) string { return fmt.Sprintf("user:%07d", i) }

func seedStore(dir string) {
	etcd := must(etcdembed.Start(ctx, etcdembed.Config{Dir: dir, Listen: "127.0.0.1:0", NoFsync: true}))
	defer etcd.Close()
	var puts []clientv3.Op
	flush := func() {
		must(etcd.Client().Txn(ctx).Then(puts...).Commit())
		puts = nil
	}
	put := func(key, value string) {
		puts = append(puts, clientv3.OpPut(key, value))
		if len(puts) == 128 {
			flush()
		}
	}
	for i := range etcdkeys.MaxRules {
		put(etcdkeys.DocumentKey(service, fmt.Sprint("r", i)), fmt.Sprintf("match: {path: /route/%d/**}\nkey: user:{attrs.user}\nrate: 100\n", i))
	}
	for i := range etcdkeys.MaxOverrides {
		put(etcdkeys.OverrideKey(service, "r0", userKey(i)), fmt.Sprint("rate: ", 1000+i%tierCount))
	}
	flush()
}

func measureStartup(dir string) {
	state := must(os.MkdirTemp("", "rollout"))
	defer os.RemoveAll(state)
	endpoint, stop := startChild("serve-etcd", dir)
	config := agent.Config{Service: service, Etcd: []string{endpoint}, StateDir: state, Logger: discardLogger}

	startAgent("from etcd", config, changeOneOverride).Close()
	saved := must(os.Stat(must(filepath.Glob(filepath.Join(state, "*")))[0]))
	fmt.Printf("saved rules: %.1f MiB\n", float64(saved.Size())/(1<<20))
	startAgent("from saved rules and etcd", config, nil).Close()
	stop()
	config.EtcdWait = time.Nanosecond
	startAgent("from saved rules alone", config, nil).Close()
}

func startAgent(how string, config agent.Config, then func(*agent.Agent, agent.Config)) *agent.Agent {
	before, startTime := measureLiveHeap(), time.Now()
	a := must(agent.New(ctx, config))
	elapsed := time.Since(startTime)
	if last := etcdkeys.MaxOverrides - 1; getLimit(a, last) != float64(1000+last%tierCount) {
		log.Fatalf("%s: the last override is not active; was the directory seeded?", how)
	}
	fmt.Printf("%-26s %.2f s, %.0f MiB of live heap\n", how+":", elapsed.Seconds(), measureLiveHeap()-before)
	if then != nil {
		then(a, config)
	}
	return a
}

func changeOneOverride(a *agent.Agent, config agent.Config) {
	operator := must(etcdwatch.Config{Endpoints: config.Etcd}.Dial(ctx))
	defer operator.Close()
	c := watchTarget{}
	for rate := 1020; rate >= 1000; rate-- {
		startTime := time.Now()
		must(operator.Put(ctx, etcdkeys.OverrideKey(service, "r0", userKey(0)), fmt.Sprint("rate: ", rate)))
		for getLimit(a, 0) != float64(rate) {
			time.Sleep(50 * time.Microsecond)
		}
		c.samples = append(c.samples, time.Since(startTime))
	}
	fmt.Printf("one override, put to enforced: %.1f ms (median)\n", c.percentileMS(50))
}

func getLimit(a *agent.Agent, i int) float64 {
	decision, _ := a.Remaining("r0", userKey(i))
	return decision.Limit
}

func measureLiveHeap() float64 {
	runtime.GC()
	runtime.GC() // The first collection does not free pooled buffers.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

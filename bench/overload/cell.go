package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"time"
)

// runCell measures l in s. If proxyProgram is set, it runs in front of each replica.
func runCell(s scenario, l limiter, proxyProgram, agentProgram string) (result, error) {
	serverLimiter, databaseURL := l.name, ""
	if s.usesPostgres {
		directory, err := os.MkdirTemp("", "overload")
		if err != nil {
			return result{}, err
		}
		defer os.RemoveAll(directory)
		if l.name == spillwayName {
			serverLimiter, proxyProgram = "none", cmp.Or(proxyProgram, agentProgram)
			if proxyProgram == "" {
				if proxyProgram, err = buildAgent(directory); err != nil {
					return result{}, err
				}
			}
		}
		var stop func()
		if databaseURL, stop, err = startPostgres(directory); err != nil {
			return result{}, err
		}
		defer stop()
	}
	self, err := os.Executable()
	if err != nil {
		return result{}, err
	}
	server := exec.Command(self, "-serve", "-scenarios", s.name, "-limiters", serverLimiter, "-rules", s.rules, "-database", databaseURL)
	server.Stderr = os.Stderr
	in, errIn := server.StdinPipe()
	out, errOut := server.StdoutPipe()
	if err := errors.Join(errIn, errOut, server.Start()); err != nil {
		return result{}, err
	}
	defer func() {
		in.Close()
		// An overloaded server may be slow to detect the closed input.
		defer time.AfterFunc(200*ms, func() { _ = server.Process.Kill() }).Stop()
		_ = server.Wait()
	}()

	run := &run{scenario: s, from: -cmp.Or(s.warmup, defaultWarmup), to: cmp.Or(s.duration, defaultDuration)}
	if s.coldStart {
		run.from = 0
	}
	if l.name != spillwayName {
		run.to = cmp.Or(s.peerDuration, run.to)
	}
	messages := json.NewDecoder(out)
	if err := messages.Decode(&run.addresses); err != nil {
		return result{}, err
	}
	if proxyProgram != "" {
		defer run.stopProxies()
		if err := run.startProxies(proxyProgram); err != nil {
			return result{}, err
		}
	}
	run.clock.zero = time.Now().Add(50*ms - run.from)
	if err := json.NewEncoder(in).Encode(run.clock.zero); err != nil {
		return result{}, err
	}
	go func() {
		for sample := (limitSample{}); messages.Decode(&sample) == nil; {
			run.mu.Lock()
			run.limits = append(run.limits, sample)
			run.mu.Unlock()
		}
	}()
	if err := run.generateLoad(); err != nil {
		return result{}, err
	}
	return run.score(l.name), nil
}

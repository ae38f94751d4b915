package main

import (
	"net/http"
	"testing"
	"time"
)

func TestScoreCountsOnlyTimelyResponsesAgainstCapacity(t *testing.T) {
	r := &run{scenario: newSmallPoolScenario("pool", "", tripleCapacityFlow), from: -time.Second, to: 2 * time.Second}
	// Each second has 400 timely responses, 200 late ones and 1,400 sheds, against a capacity of 800.
	for due := r.from; due < r.to; due += 5 * ms {
		for i := range 10 {
			a := attempt{flow: &r.flows[0], due: due, latency: ms, status: http.StatusOK}
			if i == 2 {
				a.latency = 300 * ms
			} else if i > 2 {
				a.status = http.StatusServiceUnavailable
			}
			r.attempts = append(r.attempts, a)
		}
	}
	if got := r.score("none"); got.Goodput != 50 || got.Shed != 70 || got.P99MS != 300 || got.SettledSeconds != 2 {
		t.Errorf("score is %v; expected goodput 50, shed 70, p99 300 and settled 2", got)
	}
}

func TestArrivalsFollowTheSchedule(t *testing.T) {
	r := &run{scenario: newSmallPoolScenario("pool", "", tripleCapacityFlow), from: -5 * time.Second, to: 5 * time.Second}
	var warmup, overload int
	for _, a := range r.generateArrivals() {
		if a.due < 0 {
			warmup++
		} else {
			overload++
		}
	}
	if warmup < 1850 || warmup > 2150 || overload < 11600 || overload > 12400 {
		t.Errorf("%d warm-up arrivals and %d after, expected about 2,000 and 12,000", warmup, overload)
	}
}

func TestMinReplicaShareIsRelativeToTheMean(t *testing.T) {
	r := &run{scenario: newSharedPoolScenario("fleet", "", 3), to: time.Second}
	for replica, servedCount := range []int{10, 40, 70} {
		for i := range 100 {
			a := attempt{flow: &r.flows[0], replica: replica, latency: ms, status: http.StatusServiceUnavailable}
			if i < servedCount {
				a.status = http.StatusOK
			}
			r.attempts = append(r.attempts, a)
		}
	}
	if share := *r.score("none").MinReplicaShare; share != 25 {
		t.Errorf("MinReplicaShare is %v; expected 25", share)
	}
}

package main

import (
	"net/http"
	"strings"
	"time"
)

// routeScenarios have routes with different bottlenecks on one replica.
var routeScenarios = []scenario{
	scenario{
		name: "twopools", description: "half to 8 slots × 10 ms, half to 50 slots × 100 ms on another path, 500 → 2,800/s",
		flows:    []flow{{path: "/fast", rate: stepSchedule(250, 1400)}, {path: "/slow", rate: stepSchedule(250, 1400)}},
		capacity: constantSchedule(800 + 500), serviceTime: 100 * ms, deadline: 400 * ms,
		service: func(c clock) http.HandlerFunc {
			return dispatchByPrefix("/fast",
				newPoolHandler(c, constantSchedule(8), newLogNormalSampler(10*ms)),
				newPoolHandler(c, constantSchedule(50), newLogNormalSampler(100*ms)))
		},
	}.withFleetDurations(),
	scenario{
		name: "slugs", description: "half to `/api/articles/WORD` (15 slots × 30 ms), half to a healthy 30 ms `/api/users/WORD`, 600 → 3,000/s",
		flows: []flow{
			{path: "/api/articles/", appendWord: true, rate: stepSchedule(300, 1500)},
			{path: "/api/users/", appendWord: true, rate: stepSchedule(300, 1500), protected: true},
		},
		// The maximum is the capacity of the articles pool plus every users request.
		capacity: constantSchedule(500 + 1500), serviceTime: 30 * ms, deadline: 200 * ms,
		service: func(c clock) http.HandlerFunc {
			return dispatchByPrefix("/api/articles/",
				newPoolHandler(c, constantSchedule(15), newLogNormalSampler(30*ms)),
				func(http.ResponseWriter, *http.Request) { time.Sleep(sampleLogNormal(30 * ms)) })
		},
	}.withFleetDurations(),
}

// dispatchByPrefix routes without a ServeMux, so Request.Pattern stays empty and a
// limiter has to infer the routes from the paths.
func dispatchByPrefix(prefix string, matched, unmatched http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, prefix) {
			matched(w, r)
		} else {
			unmatched(w, r)
		}
	}
}

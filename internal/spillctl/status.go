package spillctl

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

type statusCommand struct {
	Service serviceName `arg:"" help:"The service."`
	Limit   int         `help:"The most agents in each table, up to 1000 (default ${default})." default:"10" placeholder:"N" env:"-"`
}

type statusResult struct {
	Service      apitypes.ServiceDetail   `json:"service"`
	CallGraph    apitypes.CallGraph       `json:"call_graph"`
	Bottlenecks  apitypes.BottleneckList  `json:"bottlenecks"`
	Memory       apitypes.MemoryList      `json:"memory"`
	GlobalStores apitypes.GlobalStoreList `json:"global_stores"`
}

func (c *statusCommand) Run(in *invocation) (err error) {
	if c.Limit < 1 || c.Limit > apitypes.MaxPage {
		return fail(exitUsage, "--limit is %d; must be from 1 to %d", c.Limit, apitypes.MaxPage)
	}
	var result statusResult
	limit := strconv.Itoa(c.Limit)
	if result.Service, err = c.Service.getService(in); err != nil {
		return err
	}
	if result.CallGraph, err = get[apitypes.CallGraph](in, "/call-graph", "service", string(c.Service)); err != nil {
		return err
	}
	if result.Bottlenecks, err = get[apitypes.BottleneckList](in, c.Service.path("bottlenecks"), "limit", limit); err != nil {
		return err
	}
	if result.Memory, err = get[apitypes.MemoryList](in, c.Service.path("memory"), "limit", limit); err != nil {
		return err
	}
	if result.GlobalStores, err = get[apitypes.GlobalStoreList](in, c.Service.path("global-stores"), "limit", limit); err != nil {
		return err
	}
	return in.print(result, func() {
		service := &result.Service
		in.printLine("%s: %s, mode %s", service.Name, pluralize(service.Agents, "agent"), service.EffectiveMode)
		for _, line := range []string{service.ModeWarning, service.Why} {
			if line != "" {
				in.printLine("%s", line)
			}
		}
		printSheddingRoles(in, result.CallGraph)
		printBottlenecks(in, result.Bottlenecks)
		printMemory(in, result.Memory)
		printGlobalStores(in, result.GlobalStores)
		printAgentSettings(in, service.Settings.Agents)
	})
}

// printSection prints nothing if rows has only its heading.
func printSection(in *invocation, title string, rows [][]string) {
	if len(rows) > 1 {
		in.printLine("\n%s", title)
		in.printTable(rows)
	}
}

func printSheddingRoles(in *invocation, graph apitypes.CallGraph) {
	rows := [][]string{{"SERVICE", "ROLE", "WHY"}}
	for _, role := range []apitypes.SheddingRole{apitypes.Origin, apitypes.PassesOn} {
		for _, n := range graph.Nodes {
			if n.Role == role {
				rows = append(rows, []string{n.Name, string(n.Role), n.Why})
			}
		}
	}
	printSection(in, "Shedding in the call graph", rows)
}

func printBottlenecks(in *invocation, list apitypes.BottleneckList) {
	for _, b := range list.Items {
		rows := [][]string{{"AGENT", "STATE", "LIMIT", "SHARE", "IN FLIGHT", "BASELINE", "OUTLIER"}}
		for _, r := range b.Replicas {
			rows = append(rows, []string{
				r.Agent, r.State, fmt.Sprintf("%.1f", r.Limit), fmt.Sprintf("%.1f%%", 100*r.Share), strconv.Itoa(r.InFlight), fmt.Sprintf("%.1f ms", r.BaselineMS), r.Outlier,
			})
		}
		name := b.Route
		if b.Rule != "" {
			name += " of rule " + b.Rule
		}
		printSection(in, fmt.Sprintf("%s is limited on %d of %s: total limit %.1f, median baseline %.1f ms, %s",
			name, b.Agents, pluralize(list.Agents, "agent"), b.Limit, b.BaselineMS, pluralize(b.Outliers, "outlier")), rows)
	}
}

func printMemory(in *invocation, list apitypes.MemoryList) {
	rows := [][]string{{"AGENT", "REQUIRED", "LIMIT", "IN FLIGHT", "CAPACITY", "SHED/S"}}
	formatMebibytes := func(bytes float64) string { return fmt.Sprintf("%.0f MiB", bytes/(1<<20)) }
	for _, m := range list.Items {
		row := []string{m.Agent, "-", "none", "-", "-"}
		if m.LimitBytes > 0 {
			row = []string{m.Agent, formatMebibytes(m.RequiredBytes), formatMebibytes(m.LimitBytes), strconv.Itoa(m.InFlight), fmt.Sprintf("%.0f", m.Capacity)}
		}
		rows = append(rows, append(row, fmt.Sprintf("%.1f", m.Shed)))
	}
	printSection(in, fmt.Sprintf("Requests are shed for memory on %d of %s.", list.Shedding, pluralize(list.Agents, "agent")), rows)
}

func printGlobalStores(in *invocation, list apitypes.GlobalStoreList) {
	rows := [][]string{{"AGENT", "STORE", "SINCE", "EFFECT", "WHY"}}
	for _, s := range list.Items {
		rows = append(rows, []string{s.Agent, s.Kind, s.Since.Format(time.RFC3339), cmp.Or(s.Effect, "-"), cmp.Or(s.Why, "-")})
	}
	printSection(in, list.Summary, rows)
}

func printAgentSettings(in *invocation, settings []apitypes.AgentSetting) {
	rows := [][]string{{"SOURCE", "VALUE", "AGENTS", "EFFECT"}}
	for _, s := range settings {
		rows = append(rows, []string{s.Source, s.Value, strconv.Itoa(s.Agents), s.Effect})
	}
	printSection(in, "Settings from the agents' own configuration", rows)
}

// Package spillctl is the operator's command line.
package spillctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/alecthomas/kong"

	"github.com/spillway-go/spillway/internal/version"
)

// Exit codes, which scripts rely on.
const (
	exitOK          = 0
	exitInvalid     = 1
	exitUsage       = 2
	exitConflict    = 3
	exitDenied      = 4
	exitUnavailable = 5
	exitNotApplied  = 6
	exitDrift       = 7
)

type commandLine struct {
	Connection connection       `embed:""`
	JSON       bool             `help:"Print one JSON value in place of text."`
	Version    kong.VersionFlag `help:"Print the version." env:"-"`

	Validate   validateCommand   `cmd:"" help:"Check rule files. It needs no control plane."`
	Test       testCommand       `cmd:"" help:"Run test cases against rule files. It needs no control plane."`
	Apply      applyCommand      `cmd:"" help:"Publish a file or a directory."`
	Export     exportCommand     `cmd:"" help:"Write rules, settings and overrides to a directory."`
	Wait       waitCommand       `cmd:"" help:"Wait until every agent has applied a change."`
	Status     statusCommand     `cmd:"" help:"Show what a service's agents report: shedding, limited routes, memory and global limits."`
	Explain    explainCommand    `cmd:"" help:"Show the decision for a request and its reason. It consumes no quota."`
	Replay     replayCommand     `cmd:"" help:"Replay the requests in a log against rules. It needs no control plane."`
	History    historyCommand    `cmd:"" help:"List changes, or show one."`
	Rollback   rollbackCommand   `cmd:"" help:"Go back to an earlier version, or undelete."`
	Override   overrideCommand   `cmd:"" help:"Override the limit of one key."`
	Usage      usageCommand      `cmd:"" help:"Show what one key has used of each rule, across the fleet."`
	Top        topCommand        `cmd:"" help:"List a rule's heaviest keys in the current day, week or month."`
	Grant      grantCommand      `cmd:"" help:"Add to one key's rate until the end of the period."`
	Reset      resetCommand      `cmd:"" help:"Clear the usage of one key."`
	Mode       modeCommand       `cmd:"" help:"Show or switch a service's mode: enforce, shadow or off."`
	Token      tokenCommand      `cmd:"" help:"Create, list and revoke tokens, for agents, people and scripts."`
	Import     importCommand     `cmd:"" help:"Convert another limiter's configuration to rules. It needs no control plane."`
	Completion completionCommand `cmd:"" help:"Print the shell's completion script."`
	Complete   completeCommand   `cmd:"" hidden:"" passthrough:""`
}

// invocation is the argument of each command's Run.
type invocation struct {
	ctx            context.Context
	api            *connection
	json           bool
	stdin          io.Reader
	stdout, stderr io.Writer
}

// failure is an error with an exit code. Any other error exits with exitInvalid.
type failure struct {
	code int
	// message is empty if the command has already printed the error.
	message string
}

func (f failure) Error() string { return f.message }

func fail(code int, format string, args ...any) error {
	return failure{code, fmt.Sprintf(format, args...)}
}

// Run executes one command line and returns the exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	var line commandLine
	exitedEarly := false // by --help or --version
	parser := kong.Must(&line,
		kong.Name("spillctl"),
		kong.Description("Check, publish and inspect Spillway's rules."),
		kong.DefaultEnvars("SPILLWAY"),
		kong.Vars{"version": version.String()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Writers(stdout, stderr),
		kong.Exit(func(int) { exitedEarly = true }))
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if exitedEarly {
		return exitOK
	}
	if err != nil {
		fmt.Fprintf(stderr, "spillctl: %v (see spillctl --help)\n", err)
		return exitUsage
	}
	in := &invocation{ctx: ctx, api: &line.Connection, json: line.JSON, stdin: stdin, stdout: stdout, stderr: stderr}
	if err = command.Run(in); err == nil {
		return exitOK
	}
	f := failure{exitInvalid, err.Error()}
	errors.As(err, &f)
	if f.message != "" {
		in.warn("%v", err)
	}
	return f.code
}

// print writes result as JSON if --json is set, and otherwise calls asText.
func (in *invocation) print(result any, asText func()) error {
	if !in.json {
		asText()
		return nil
	}
	encoder := json.NewEncoder(in.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// printLine writes a line of text.
func (in *invocation) printLine(format string, args ...any) {
	fmt.Fprintln(in.stdout, escapeControlCharacters(fmt.Sprintf(format, args...)))
}

func (in *invocation) warn(format string, args ...any) {
	fmt.Fprintln(in.stderr, "spillctl:", escapeControlCharacters(fmt.Sprintf(format, args...)))
}

func (in *invocation) printTable(rows [][]string) {
	table := tabwriter.NewWriter(in.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = escapeControlCharacters(strings.Join(strings.Fields(cell), " "))
		}
		fmt.Fprintln(table, strings.TrimRight(strings.Join(row, "\t"), " "))
	}
	table.Flush()
}

// escapeControlCharacters replaces control characters, so that stored text cannot inject terminal escape
// sequences.
func escapeControlCharacters(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, normalizeNewlines(text))
}

func normalizeNewlines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func pluralize(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

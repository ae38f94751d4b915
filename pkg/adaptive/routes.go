package adaptive

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// routeTable finds a request's route. Readers take no lock; writers hold the Limiter's.
//
// A request that has no Route is looked up in a trie, by its method and then
// its path's segments. A segment is a literal until its position has had more
// than maxSegmentCardinality values. That position is then a parameter, and only
// frequent values keep a route of their own.
type routeTable struct {
	root routeNode
	// named has a node for each Request.Route. Its children are methods.
	named atomic.Pointer[map[string]*routeNode]
	// overflow takes the requests that would need more than maxRouteNodes nodes.
	overflow routeNode
	// fullUntil is the time before which no node is added, on the clock of now.
	fullUntil atomic.Int64

	nodeCount int
	all       []*route
}

type routeNode struct {
	segment   string
	literals  atomic.Pointer[[]*routeNode]
	parameter atomic.Pointer[routeNode]
	route     atomic.Pointer[route]

	// A parameter node finds its most frequent value with the Misra-Gries algorithm.
	candidates  map[string]int
	sampleCount int
}

// nextSegment splits off the first segment of path, which has no leading slash.
func nextSegment(path string) (segment, rest string) {
	segment, rest, _ = strings.Cut(path, "/")
	return segment, rest
}

// child returns the node for the first segment of path, or nil, and the rest of path.
func (n *routeNode) child(path string) (*routeNode, string) {
	if literals := n.literals.Load(); literals != nil {
		for _, literal := range *literals {
			end := len(literal.segment)
			if end < len(path) && path[end] == '/' && path[:end] == literal.segment {
				return literal, path[end+1:]
			}
			if path == literal.segment {
				return literal, ""
			}
		}
	}
	_, rest := nextSegment(path)
	return n.parameter.Load(), rest
}

// find returns the route of req, or nil if it has none yet.
func (t *routeTable) find(now time.Duration, req *Request) *route {
	node, path := &t.root, strings.TrimPrefix(req.Path, "/")
	if req.Route != "" {
		node, path = t.findNamed(req.Route), ""
	}
	if node != nil {
		node, _ = node.child(req.Method)
	}
	for depth := 0; node != nil && path != "" && depth < maxRouteDepth; depth++ {
		node, path = node.child(path)
	}
	if node == nil && int64(now) < t.fullUntil.Load() {
		node = &t.overflow
	}
	if node == nil {
		return nil
	}
	return node.route.Load()
}

func (t *routeTable) findNamed(name string) *routeNode {
	if named := t.named.Load(); named != nil {
		return (*named)[name]
	}
	return nil
}

// add returns the route of req, and adds it if necessary. It also counts req as
// a sample of each parameter's values.
func (t *routeTable) add(l *Limiter, now time.Duration, req *Request) *route {
	node := &t.overflow
	var names [maxRouteDepth + 1]string
	depth := 0
	if t.reserveNodes(now) {
		path := strings.TrimPrefix(req.Path, "/")
		node = &t.root
		if req.Route != "" {
			node, path = t.addNamed(req.Route), ""
		}
		method, _ := nextSegment(req.Method)
		node = t.addChild(node, method)
		for names[0] = node.segment; path != "" && depth < maxRouteDepth; depth++ {
			var segment string
			segment, path = nextSegment(path)
			node = t.addChild(node, segment)
			names[depth+1] = node.segment
		}
	} else if r := t.find(now, req); r != nil {
		return r
	}
	if node.route.Load() == nil {
		name := "other routes"
		if node != &t.overflow {
			name = formatRouteName(req, names[:depth+1])
		}
		node.route.Store(newRoute(l, name, now))
		t.all = append(t.all, node.route.Load())
	}
	return node.route.Load()
}

func (t *routeTable) addNamed(name string) *routeNode {
	node := t.findNamed(name)
	if node == nil {
		node = t.newNode(name)
		named := map[string]*routeNode{node.segment: node}
		if old := t.named.Load(); old != nil {
			maps.Copy(named, *old)
		}
		t.named.Store(&named)
	}
	return node
}

func (t *routeTable) newNode(segment string) *routeNode {
	t.nodeCount++
	return &routeNode{segment: strings.Clone(segment)}
}

// addChild returns the child of n for segment.
func (t *routeTable) addChild(n *routeNode, segment string) *routeNode {
	child, _ := n.child(segment)
	parameter := n.parameter.Load()
	if child != parameter {
		return child
	}
	literals := n.getLiterals()
	fits := len(literals) < maxSegmentCardinality && len(segment) <= maxSegmentLength
	if fits && (parameter == nil || parameter.isFrequent(segment)) {
		child = t.newNode(segment)
		n.setLiterals(append(slices.Clip(literals), child))
		return child
	}
	if parameter == nil {
		parameter = t.newNode(parameterName)
		n.parameter.Store(parameter)
		t.keepFrequentLiterals(n)
	}
	return parameter
}

// isFrequent counts a value of a parameter, and reports whether it has minLiteralCount of the latest samples.
func (n *routeNode) isFrequent(value string) bool {
	if n.candidates == nil {
		n.candidates = map[string]int{}
	}
	n.sampleCount++
	switch {
	case n.candidates[value] > 0 || len(n.candidates) < literalSampleCount/minLiteralCount:
		n.candidates[strings.Clone(value)]++
	default:
		for candidate := range n.candidates {
			n.candidates[candidate]--
		}
		maps.DeleteFunc(n.candidates, func(_ string, count int) bool { return count == 0 })
	}
	isFrequent := n.candidates[value] >= minLiteralCount
	if isFrequent || n.sampleCount >= literalSampleCount {
		clear(n.candidates)
		n.sampleCount = 0
	}
	return isFrequent
}

// keepFrequentLiterals removes the literals of n that have had fewer than minLiteralCount requests.
func (t *routeTable) keepFrequentLiterals(n *routeNode) {
	n.setLiterals(slices.DeleteFunc(slices.Clone(n.getLiterals()), func(literal *routeNode) bool {
		var count int64
		literal.visit(func(r *route) { count += r.counters.read().admitted })
		return count < minLiteralCount
	}))
	t.recount()
}

// reserveNodes reports whether there is room for a route. If not, it evicts idle routes, once in routeIdleTimeout.
func (t *routeTable) reserveNodes(now time.Duration) bool {
	hasRoom := func() bool { return t.nodeCount+maxRouteDepth+1 <= maxRouteNodes }
	if !hasRoom() && int64(now) >= t.fullUntil.Load() {
		t.root.evictIdle(now)
		if old := t.named.Load(); old != nil {
			named := maps.Clone(*old)
			maps.DeleteFunc(named, func(_ string, n *routeNode) bool { return n.evictIdle(now) })
			t.named.Store(&named)
		}
		t.recount()
		if !hasRoom() {
			t.fullUntil.Store(int64(now + routeIdleTimeout))
		}
	}
	return hasRoom()
}

// evictIdle removes the idle descendants of n, and reports whether n itself is idle.
func (n *routeNode) evictIdle(now time.Duration) bool {
	n.setLiterals(slices.DeleteFunc(slices.Clone(n.getLiterals()), func(literal *routeNode) bool { return literal.evictIdle(now) }))
	if parameter := n.parameter.Load(); parameter != nil && parameter.evictIdle(now) {
		n.parameter.Store(nil)
	}
	r := n.route.Load()
	return len(n.getLiterals()) == 0 && n.parameter.Load() == nil && (r == nil || now-r.lastActive >= routeIdleTimeout)
}

// recount rebuilds nodeCount and all after a removal.
func (t *routeTable) recount() {
	t.nodeCount, t.all = 0, nil
	collect := func(r *route) { t.all = append(t.all, r) }
	t.nodeCount += t.root.visit(collect) + t.overflow.visit(collect)
	if named := t.named.Load(); named != nil {
		for _, name := range slices.Sorted(maps.Keys(*named)) {
			t.nodeCount += (*named)[name].visit(collect)
		}
	}
}

// visit calls f for each route in the subtree of n, and returns its node count.
func (n *routeNode) visit(f func(*route)) int {
	if r := n.route.Load(); r != nil {
		f(r)
	}
	nodeCount := 1
	for _, literal := range n.getLiterals() {
		nodeCount += literal.visit(f)
	}
	if parameter := n.parameter.Load(); parameter != nil {
		nodeCount += parameter.visit(f)
	}
	return nodeCount
}

func (n *routeNode) getLiterals() []*routeNode {
	if literals := n.literals.Load(); literals != nil {
		return *literals
	}
	return nil
}

func (n *routeNode) setLiterals(literals []*routeNode) { n.literals.Store(&literals) }

const parameterName = "{id}"

// formatRouteName names a route from its method and segments. It leaves out a
// query and any segment that may be a secret.
func formatRouteName(req *Request, segments []string) string {
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, "?")
		if len(segments[i]) >= minSecretLength && strings.ContainsAny(segments[i], "0123456789") {
			segments[i] = parameterName
		}
	}
	path := strings.Join(segments[1:], "/")
	if strings.HasPrefix(req.Path, "/") {
		path = "/" + path
	}
	path = cmp.Or(req.Route, path)
	if strings.HasPrefix(path, segments[0]+" ") { // A pattern of net/http may begin with the method.
		return path
	}
	return cmp.Or(strings.TrimSpace(segments[0]+" "+path), "the work")
}

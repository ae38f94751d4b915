package rules

import (
	"slices"
	"strings"
)

// Set is an index of rules by path. Rules for other paths add no cost to a match. The index is in
// lower case, because Express and other routers ignore case.
type Set struct {
	// ranked is sorted from most to least specific. The lists below contain indexes
	// into it, called ranks.
	ranked   []rankedRule
	anyPath  []int
	byPath   map[string][]int
	patterns *trieNode
}

type rankedRule struct {
	rule  *Rule
	index int
	// pathOnly means that the path alone decides the match. It avoids dereferencing
	// rule, which is a cache miss in a large set.
	pathOnly bool
	// caseVariants is nil unless another rule's path differs from this one's only in case. It then has each spelling.
	caseVariants *[]*pattern
}

// trieNode is a node in the trie of patterns that have a parameter or a wildcard.
type trieNode struct {
	literals map[string]*trieNode
	// literalList duplicates literals while a linear search is faster than the map.
	literalList []*trieNode
	text        string
	param       *trieNode
	// terminal rules match a path that ends at this node. subtree rules also match longer paths.
	terminal, subtree []int
}

const maxLinearLiterals = 8

// NewSet indexes rules. A rule whose mode is off never matches.
func NewSet(rules []*Rule) *Set {
	s := &Set{ranked: make([]rankedRule, 0, len(rules)), byPath: make(map[string][]int, len(rules))}
	scores := make([][]int, len(rules))
	for i, r := range rules {
		if r.Mode != Off {
			s.ranked = append(s.ranked, rankedRule{rule: r, index: i, pathOnly: !r.Exempt && !r.Match.hasNonPathFields()})
			scores[i] = r.Match.specificity()
		}
	}
	slices.SortStableFunc(s.ranked, func(a, b rankedRule) int { return slices.Compare(scores[b.index], scores[a.index]) })
	for rank, entry := range s.ranked {
		s.add(entry.rule.Match.pattern, rank)
	}
	if slices.ContainsFunc(rules, func(r *Rule) bool { return r.Match.pattern.hasUpperCase() }) {
		s.findCaseVariants()
	}
	return s
}

// hasUpperCase reports whether lower case changes a literal segment of p, which may be nil.
func (p *pattern) hasUpperCase() bool {
	return p != nil && slices.ContainsFunc(p.segments, func(s segment) bool { return !s.isParam && strings.ToLower(s.text) != s.text })
}

func (s *Set) findCaseVariants() {
	groups, isListed := map[string]*[]*pattern{}, map[string]bool{}
	for i := range s.ranked {
		p := s.ranked[i].rule.Match.pattern
		if p == nil {
			continue
		}
		shape := p.getShape()
		groupName := strings.ToLower(shape)
		if groups[groupName] == nil {
			groups[groupName] = new([]*pattern)
		}
		if !isListed[shape] {
			isListed[shape], *groups[groupName] = true, append(*groups[groupName], p)
		}
		s.ranked[i].caseVariants = groups[groupName]
	}
	for i := range s.ranked {
		if r := &s.ranked[i]; r.caseVariants != nil && len(*r.caseVariants) > 1 {
			r.pathOnly = false
		} else {
			r.caseVariants = nil
		}
	}
}

func (s *Set) add(p *pattern, rank int) {
	if p == nil {
		s.anyPath = append(s.anyPath, rank)
		return
	}
	if path, ok := p.literal(); ok {
		path = string(appendLowerCase(nil, path))
		s.byPath[path] = append(s.byPath[path], rank)
		return
	}
	if s.patterns == nil {
		s.patterns = new(trieNode)
	}
	b := s.patterns
	for _, segment := range p.segments {
		segment.text = string(appendLowerCase(nil, segment.text))
		b = b.getOrAddChild(segment)
	}
	if p.subtree {
		b.subtree = append(b.subtree, rank)
	} else {
		b.terminal = append(b.terminal, rank)
	}
}

func (b *trieNode) getOrAddChild(s segment) *trieNode {
	if s.isParam {
		if b.param == nil {
			b.param = new(trieNode)
		}
		return b.param
	}
	if b.literals == nil {
		b.literals = map[string]*trieNode{}
	}
	if b.literals[s.text] == nil {
		b.literals[s.text] = &trieNode{text: s.text}
		b.literalList = append(b.literalList, b.literals[s.text])
		if len(b.literals) > maxLinearLiterals {
			b.literalList = nil
		}
	}
	return b.literals[s.text]
}

// Match appends to dst the index, in the slice passed to [NewSet], of each rule
// that matches. The most specific rule is first, and ties keep their original
// order.
func (s *Set) Match(dst []int, e *Eval) []int {
	start := len(dst)
	if len(s.anyPath) < len(s.ranked) {
		if path := e.Path(); e.pathTraits == 0 {
			dst = s.appendByPath(dst, path)
		} else {
			dst = s.appendByEveryPath(dst, e)
		}
		if ranks := dst[start:]; len(ranks) > 1 {
			slices.Sort(ranks)
			dst = dst[:start+len(slices.Compact(ranks))]
		}
	}
	// Replace ranks with indexes in place. The write position never passes the read position.
	ranks := dst[start:]
	dst = dst[:start]
	for _, rank := range ranks {
		if r := &s.ranked[rank]; r.matchesRemaining(e) {
			dst = append(dst, r.index)
		}
	}
	for _, rank := range s.anyPath {
		if r := &s.ranked[rank]; r.matchesRemaining(e) {
			dst = append(dst, r.index)
		}
	}
	return dst
}

// matchesRemaining tests the conditions that the path index does not cover.
func (r *rankedRule) matchesRemaining(e *Eval) bool { return r.pathOnly || r.matchesUnindexed(e) }

func (r *rankedRule) matchesUnindexed(e *Eval) bool {
	rule := r.rule
	if rule.Exempt {
		return rule.Matches(e)
	}
	return (r.caseVariants == nil || !r.yieldsToCaseVariant(e)) && rule.matchesNonPathFields(e, false)
}

// yieldsToCaseVariant reports whether only another rule has the path in the request's case.
func (r *rankedRule) yieldsToCaseVariant(e *Eval) bool {
	hasSameCase := func(p *pattern) bool {
		return e.hasPath(func(path string) bool { return p.matchesWithAnySuffix(path, exactly) })
	}
	return !hasSameCase(r.rule.Match.pattern) && slices.ContainsFunc(*r.caseVariants, hasSameCase)
}

func (s *Set) appendByEveryPath(ranks []int, e *Eval) []int {
	for index := range 1 + len(e.otherPaths) {
		path := e.convertToLowerCase(e.getPath(index))
		ranks = s.appendByPath(ranks, path)
		// A rule that names the suffix shows that the suffix is a part of the route.
		if base, suffix := cutSuffix(path); suffix != "" && s.byPath[path] == nil {
			ranks = s.appendByPath(ranks, base)
		}
	}
	return ranks
}

func (s *Set) appendByPath(ranks []int, path string) []int {
	if path == "" {
		return ranks
	}
	if len(s.byPath) > 0 {
		ranks = appendEach(ranks, s.byPath[path])
	}
	return s.patterns.appendMatching(ranks, path)
}

func (b *trieNode) appendMatching(ranks []int, path string) []int {
	for b != nil {
		ranks = appendEach(ranks, b.subtree)
		if len(path) <= 1 {
			return appendEach(ranks, b.terminal)
		}
		if b.param != nil {
			_, rest := nextSegment(path)
			ranks = b.param.appendMatching(ranks, rest)
		}
		if b.literals == nil {
			break
		}
		b, path = b.findLiteral(path)
	}
	return ranks
}

// findLiteral returns the child for path's first segment, or nil, and the rest of path.
func (b *trieNode) findLiteral(path string) (*trieNode, string) {
	if b.literalList == nil {
		segment, rest := nextSegment(path)
		return b.literals[segment], rest
	}
	for _, next := range b.literalList {
		if end := 1 + len(next.text); (end == len(path) || end < len(path) && path[end] == '/') && path[1:end] == next.text {
			return next, path[end:]
		}
	}
	return nil, ""
}

// appendEach avoids a call to memmove for lists that nearly always hold one rank or none.
func appendEach(dst, ranks []int) []int {
	for _, rank := range ranks { //nolint:staticcheck // see above
		dst = append(dst, rank)
	}
	return dst
}

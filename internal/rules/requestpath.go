package rules

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"github.com/spillway-go/spillway/internal/request/fields"
)

// pathTraits are the features of a request's path that servers treat differently.
type pathTraits uint8

const (
	hasSlash pathTraits = 1 << iota
	// followsSlash marks the bytes that make a segment empty or a dot segment.
	followsSlash
	hasDot
	hasUpperCase
	// needsCleaning marks a path that may have more than one interpretation.
	needsCleaning
)

var traitsByByte = func() (table [256]pathTraits) {
	for c := 'A'; c <= 'Z'; c++ {
		table[c] = hasUpperCase
	}
	for _, c := range `%?#;\` {
		table[c] = needsCleaning
	}
	table['/'], table['.'] = hasSlash|followsSlash, hasDot|followsSlash
	return table
}()

// scanPath returns 0 for a path that every server reads as it is. It runs for every request.
func scanPath(p string) pathTraits {
	var found, pairs, previous pathTraits
	for i := range len(p) {
		current := traitsByByte[p[i]]
		found |= current
		pairs |= previous << 1 & current
		previous = current
	}
	if pairs&followsSlash != 0 || len(p) > 1 && previous&hasSlash != 0 || p != "" && p[0] != '/' {
		found |= needsCleaning
	}
	return found &^ (hasSlash | followsSlash)
}

// requestPath is the part of an Eval that holds the interpretations of the path.
type requestPath struct {
	// path is decoded and cleaned.
	path string
	// otherPaths are the interpretations that differ from path.
	otherPaths []string
	// pathTraits is the union of the traits of all interpretations.
	pathTraits pathTraits
	// lowerCaseBuffer holds the result of the last call of convertToLowerCase.
	lowerCaseBuffer []byte
}

// Path returns the decoded and cleaned path, or "" if the request has none.
func (e *Eval) Path() string {
	if e.markDerived(derivedPath) {
		e.path, e.otherPaths, e.pathTraits = e.Request.Path, nil, scanPath(e.Request.Path)
		if e.pathTraits&needsCleaning != 0 {
			e.interpretPath()
		}
	}
	return e.path
}

func (e *Eval) rawPath() string {
	raw, _, _ := strings.Cut(e.Request.Path, "?")
	if !strings.HasPrefix(raw, "/") {
		return "/" + raw
	}
	return raw
}

// interpretPath applies what Express does to a fragment and a backslash, and what Tomcat does to ;parameters.
func (e *Eval) interpretPath() {
	raw := e.rawPath()
	e.path = decodeAndClean(raw)
	if strings.TrimSuffix(raw, "/") == e.path && !strings.ContainsAny(raw, `%#;\`) {
		return
	}
	withoutFragment, _, _ := strings.Cut(raw, "#")
	withSlashes := strings.ReplaceAll(withoutFragment, `\`, "/")
	for _, variant := range slices.Compact([]string{raw, withoutFragment, withSlashes, removeParameters(withSlashes)}) {
		e.addInterpretations(variant)
	}
	e.pathTraits |= scanPath(e.path)
	for _, other := range e.otherPaths {
		e.pathTraits |= scanPath(other)
	}
}

// addInterpretations adds raw as each kind of router reads it. Some decode before they split, and
// others, such as http.ServeMux, route /users/a%2Fb to /users/{id}. Express and Django keep dot segments.
func (e *Eval) addInterpretations(raw string) {
	decoded := fields.DecodePercents(raw)
	cleaned := path.Clean(decoded)
	e.addOtherPath(cleaned)
	if cleaned == decoded && strings.Count(raw, "/") == strings.Count(decoded, "/") {
		return // Routers differ only on an encoded slash, an empty segment or a dot segment.
	}
	decodeSegment := func(segment string) string { return strings.ReplaceAll(fields.DecodePercents(segment), "/", "%2F") }
	e.addOtherPath(mapSegments(path.Clean(raw), decodeSegment))
	e.addOtherPath(mapSegments(raw, decodeSegment))
	e.addOtherPath(mapSegments(decoded, strings.Clone))
}

func (e *Eval) addOtherPath(p string) {
	if p != e.path && !slices.Contains(e.otherPaths, p) {
		e.otherPaths = append(e.otherPaths, p)
	}
}

func removeParameters(raw string) string {
	if !strings.Contains(raw, ";") {
		return raw
	}
	return mapSegments(raw, func(segment string) string {
		name, _, _ := strings.Cut(segment, ";")
		return name
	})
}

// mapSegments converts each segment of p, and drops those that are then empty.
func mapSegments(p string, convert func(string) string) string {
	var result strings.Builder
	result.Grow(len(p))
	for segment := range strings.SplitSeq(p, "/") {
		if segment = convert(segment); segment != "" {
			result.WriteByte('/')
			result.WriteString(segment)
		}
	}
	if result.Len() == 0 {
		return "/"
	}
	return result.String()
}

func decodeAndClean(p string) string {
	p = fields.DecodePercents(p)
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	return path.Clean(p)
}

// getPath returns interpretation number index, from 0 to len(e.otherPaths). Path must have been called.
func (e *Eval) getPath(index int) string {
	if index == 0 {
		return e.path
	}
	return e.otherPaths[index-1]
}

// hasPath reports whether test is true for some interpretation of the path.
func (e *Eval) hasPath(test func(string) bool) bool {
	return test(e.Path()) || slices.ContainsFunc(e.otherPaths, test)
}

// convertToLowerCase converts the ASCII letters of an interpretation. The result is valid until the next call.
func (e *Eval) convertToLowerCase(p string) string {
	if e.pathTraits&hasUpperCase == 0 {
		return p
	}
	e.lowerCaseBuffer = appendLowerCase(e.lowerCaseBuffer[:0], p)
	return unsafe.String(unsafe.SliceData(e.lowerCaseBuffer), len(p))
}

func appendLowerCase(dst []byte, text string) []byte {
	dst = append(dst, text...)
	for i := len(dst) - len(text); i < len(dst); i++ {
		dst[i] = lowerByte(dst[i])
	}
	return dst
}

func lowerByte(c byte) byte { return ifElse(c-'A' < 26, c+('a'-'A'), c) }

// cutSuffix removes the .json of /orders.json, which Rails routes to /orders. suffix is "" if p has none.
func cutSuffix(p string) (base, suffix string) {
	for i := len(p) - 1; i > 0 && p[i] != '/'; i-- {
		if p[i] == '.' && i < len(p)-1 && p[i-1] != '/' && p[i-1] != '.' {
			return p[:i], p[i+1:]
		}
	}
	return p, ""
}

// formatSuffixes are the suffixes that Rails maps to a response format, without configuration.
var formatSuffixes = strings.Fields(`json xml html htm xhtml text txt js css ics csv vcf vtt md markdown rss atom yaml yml turbo_stream pdf zip gzip gz
	png jpeg jpg jpe pjpeg gif bmp tiff tif svg webp mpeg mpg mpe mp1 mp2 mp3 ogg oga spx opus m4a mpg4 aac webm mp4 m4v otf ttf woff woff2`)

// recordIDPattern matches a number or a UUID.
var recordIDPattern = regexp.MustCompile(`^(\d+|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12})$`)

// removeFormat removes a suffix that names a response's format, or that follows the id of a record.
// Any other may be a part of a name or of a number, as in alice.smith and 1.5.
func removeFormat(p string) string {
	base, suffix := cutSuffix(p)
	if suffix == "" {
		return p
	}
	isFormat := slices.ContainsFunc(formatSuffixes, func(format string) bool { return ignoringCase.isEqual(suffix, format) })
	if isFormat || strings.Trim(suffix, "0123456789") != "" && recordIDPattern.MatchString(base[strings.LastIndexByte(base, '/')+1:]) {
		return base
	}
	return p
}

// readPath implements the attribute path.
func (e *Eval) readPath() (string, bool) {
	p := e.Path()
	switch {
	case e.readsRawPath && p != "":
		return e.rawPath(), true
	case e.pathTraits == 0:
		return nonEmpty(p)
	}
	p = e.getPath(e.choose("path", 1+len(e.otherPaths)))
	if e.pathTraits&(hasUpperCase|hasDot) == 0 {
		return p, true
	}
	e.findings |= foundVariant
	if e.normalization == asSent {
		return p, true
	}
	p = e.convertToLowerCase(p)
	switch base, _ := cutSuffix(p); e.normalization {
	case forConditionWithoutSuffix:
		return base, true
	case forKey:
		return ifElse(e.pattern == nil || e.pattern.matches(p, ignoringCase), removeFormat(p), base), true
	}
	return p, true
}

// newParamReader implements params.name.
func newParamReader(id any, name string) textFunc {
	return func(e *Eval) (string, bool) {
		var buffer [usualValueCount]fields.Text
		values := buffer[:0]
		e.Path()
		for index := range 1 + len(e.otherPaths) {
			if value, found := e.pattern.findParam(e.getPath(index), name); found {
				values = fields.AppendDistinct(values, value)
			}
		}
		if len(values) == 0 {
			return "", false
		}
		return e.chooseText(id, values, normalizeParam)
	}
}

func normalizeParam(value string) string { return normalizeText(removeFormat(value)) }

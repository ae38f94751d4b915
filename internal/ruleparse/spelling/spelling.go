// Package spelling suggests corrections for misspelled words.
package spelling

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// maxWordLength bounds the work of one comparison.
const maxWordLength = 64

// Fold makes max_wait, maxWait and Max-Wait equal.
func Fold(word string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(word))
}

// Closest returns the first choice with the smallest edit distance from word, or
// "" if none is close.
func Closest(word string, choices []string) string {
	if len(word) > maxWordLength {
		return ""
	}
	word = Fold(word)
	best, minDistance := "", min(2+len(word)/4, 4)
	for _, choice := range choices {
		folded := Fold(choice)
		if longer := utf8.RuneCountInString(folded) - utf8.RuneCountInString(word); max(longer, -longer) >= minDistance {
			continue
		}
		if distance := levenshtein.ComputeDistance(word, folded); distance < minDistance {
			best, minDistance = choice, distance
		}
	}
	return best
}

// Hint returns a "did you mean" suffix for an error about an unknown word, or ""
// if no choice is close.
func Hint(word string, choices []string) string {
	if suggestion := Closest(word, choices); suggestion != "" {
		return fmt.Sprintf(": did you mean %q?", suggestion)
	}
	return ""
}

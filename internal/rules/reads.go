package rules

import "slices"

// Read is an attribute that a rule reads.
type Read struct {
	// Name is as in a template, such as ip or attrs.plan.
	Name string
	// AsNumber reports whether an expression uses the attribute as a number.
	AsNumber bool
}

// Reads returns the distinct attributes that determine the rule's match, key and
// cost. stored are the rule's stored per-key overrides.
func (r *Rule) Reads(stored ...*Override) []Read {
	var list []Read
	add := func(name string, asNumber bool) {
		if i := slices.IndexFunc(list, func(r Read) bool { return r.Name == name }); i >= 0 {
			list[i].AsNumber = list[i].AsNumber || asNumber
		} else {
			list = append(list, Read{name, asNumber})
		}
	}
	use := func(refs references) {
		for _, attr := range refs.attributes {
			add(attr.Name, attr.ReadAsNumber || attr.Number != nil)
		}
	}
	if r.Match.pattern != nil {
		add("path", false)
	}
	if r.Match.Methods != nil {
		add("method", false)
	}
	if r.Match.Host != "" {
		add("host", false)
	}
	for _, c := range []*Condition{r.Match.When, r.CountWhen} {
		if c != nil {
			use(c.refs)
		}
	}
	if r.Key != nil {
		use(r.Key.refs)
	}
	use(r.Limit.Cost.refs)
	for _, o := range slices.Concat(r.Overrides, stored) {
		for ; o != nil; o = o.Next {
			if o.When != nil {
				use(o.When.refs)
			}
			if o.Cost != nil {
				use(o.Cost.refs)
			}
		}
	}
	return list
}

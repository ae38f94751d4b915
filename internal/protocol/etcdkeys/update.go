package etcdkeys

// Entry is an etcd key and its value, or its deletion.
type Entry struct {
	Key   string
	Value []byte
	// Revision and Created are etcd's mod_revision and create_revision.
	Revision, Created int64
	Lease             int64
	Deleted           bool
}

// UpdateKind is the type of an Update.
type UpdateKind int

// A listing is ListStarted, pages, DocumentsListed, more pages, and ListEnded. Lost may interrupt it, and
// then it restarts.
const (
	ListStarted UpdateKind = iota
	// Listed carries a page of entries.
	Listed
	// DocumentsListed indicates that only overrides remain to be listed.
	DocumentsListed
	// ListEnded indicates that any key not listed since ListStarted has been deleted.
	ListEnded
	// Changed carries puts and deletions in one range, in order.
	Changed
	// Current indicates that etcd is responding. It follows each change, and repeats every few seconds.
	Current
	// Lost indicates that etcd is not responding. The mirror keeps retrying.
	Lost
)

// Update is one step in following etcd.
type Update struct {
	Kind    UpdateKind
	Entries []Entry
	// Revision is the revision up to which every change in every range has been delivered. After a change,
	// it advances with the next Current.
	Revision int64
	// Replaced marks the updates of a listing of a store that is not the one
	// seen before: it was wiped, restored from a backup, or is another cluster.
	Replaced bool
	// Err is set for Lost.
	Err error
}

package etcdtest

import "testing"

func TestRestartKeepsKeysAndWipeDoesNot(t *testing.T) {
	etcd := New(t)
	etcd.Put("k", "v")
	etcd.Restart()
	if got := etcd.Get("k"); got != "v" {
		t.Errorf("after a restart: %q", got)
	}
	etcd.Wipe()
	if got := etcd.Get("k"); got != "" {
		t.Errorf("after a wipe: %q", got)
	}
}

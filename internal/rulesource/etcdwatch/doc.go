// Package etcdwatch connects to etcd and follows ranges of keys, without interpreting their values. It is
// the only package of the SDK that imports the etcd client. The control plane uses it too.
package etcdwatch

// Package rulesource loads rules from etcd or a file into an agent.
//
// A Source passes one service's rules to a Sink. For etcd, it feeds the updates of an etcdwatch.Mirror to a
// catalog.Catalog, and saves the result on disk.
package rulesource

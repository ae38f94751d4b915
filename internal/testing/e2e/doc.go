// Package e2e has only tests: those that run the control plane, etcd and a
// protected service together, as an operator would.
package e2e

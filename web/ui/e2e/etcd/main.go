// Command etcd is a single etcd member on a free loopback port, for the console's tests of several replicas.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/spillway-go/spillway/internal/controlplane/etcdembed"
)

func main() {
	dataDirectory := flag.String("data-dir", "", "where to store the data")
	flag.Parse()
	ctx := context.Background()
	member, err := etcdembed.Start(ctx, etcdembed.Config{Dir: *dataDirectory, Listen: "127.0.0.1:0", NoFsync: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening", member.Endpoint())
	log.Fatal(member.Wait(ctx))
}

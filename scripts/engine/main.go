// Command engine prints the path of the ClickHouse engine, fetching it first if need be.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/pgsilt/pgsilt/internal/embedded"
)

func main() {
	path, err := embedded.Library(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path)
}

// Read-callout opens an auth callout request with the Go libraries, as a service would, and prints
// its claims.
//
//	read-callout [CURVE_SEED SERVER_XKEY] < request
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"
)

func read(args []string) error {
	request, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	if len(args) == 2 {
		key, err := nkeys.FromCurveSeed([]byte(args[0]))
		if err != nil {
			return err
		}
		if request, err = key.Open(request, args[1]); err != nil {
			return err
		}
	}
	claims, err := jwt.DecodeAuthorizationRequestClaims(string(request))
	if err != nil {
		return err
	}
	results := jwt.CreateValidationResults()
	claims.Validate(results)
	if err := errors.Join(results.Errors()...); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(claims)
}

func main() {
	if err := read(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "read-callout:", err)
		os.Exit(1)
	}
}

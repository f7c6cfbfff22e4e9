// Mint signs claims with the Go JWT library, so that tests hold the server to the tokens that real
// tools make.
//
//	mint TYPE SEED < claims.json
//
// The claims are laid over the library's defaults for the type, and are not validated.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/jwt/v2"
	v1 "github.com/nats-io/jwt/v2/v1compat"
	"github.com/nats-io/nkeys"
)

type claims interface {
	Encode(signer nkeys.KeyPair) (string, error)
}

// The constructors insist on a subject, which the input then replaces.
const subject = "-"

func defaults(kind string) (claims, error) {
	switch kind {
	case "operator":
		return jwt.NewOperatorClaims(subject), nil
	case "account":
		return jwt.NewAccountClaims(subject), nil
	case "user":
		return jwt.NewUserClaims(subject), nil
	case "scoped_user":
		user := jwt.NewUserClaims(subject)
		user.SetScoped(true)
		return user, nil
	case "activation":
		return jwt.NewActivationClaims(subject), nil
	case "authorization_response":
		return jwt.NewAuthorizationResponseClaims(subject), nil
	case "generic":
		return jwt.NewGenericClaims(subject), nil
	case "operator_v1":
		return v1.NewOperatorClaims(subject), nil
	case "account_v1":
		return v1.NewAccountClaims(subject), nil
	case "user_v1":
		return v1.NewUserClaims(subject), nil
	case "activation_v1":
		return v1.NewActivationClaims(subject), nil
	}
	return nil, fmt.Errorf("unknown type %q", kind)
}

func mint(args []string) (string, error) {
	if len(args) != 2 {
		return "", errors.New("usage: mint TYPE SEED < claims.json")
	}
	minted, err := defaults(args[0])
	if err != nil {
		return "", err
	}
	signer, err := nkeys.FromSeed([]byte(args[1]))
	if err != nil {
		return "", err
	}
	input := json.NewDecoder(os.Stdin)
	// A misspelt claim would make a test pass for the wrong reason.
	input.DisallowUnknownFields()
	if err := input.Decode(minted); err != nil {
		return "", err
	}
	return minted.Encode(signer)
}

func main() {
	token, err := mint(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "mint:", err)
		os.Exit(1)
	}
	fmt.Print(token)
}

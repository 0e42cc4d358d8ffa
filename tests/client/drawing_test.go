package main

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"
)

// test_languages.py puts this beside the manual's recipe and a file of test vectors.
func TestVectors(t *testing.T) {
	var cases []struct {
		Policy Policy
		Draws  []struct {
			Visitor  string
			Context  map[string]string
			Eligible []string
			Page     Page
		}
	}
	text, _ := os.ReadFile("vectors.json")
	if err := json.Unmarshal(text, &cases); err != nil || len(cases) == 0 {
		t.Fatal("no vectors:", err)
	}
	for _, each := range cases {
		for _, draw := range each.Draws {
			page, err := each.Policy.Draw(draw.Visitor, draw.Context, draw.Eligible)
			page.Pool, page.Version, page.Visitor, page.Eligible = "", 0, "", nil
			if err != nil || !reflect.DeepEqual(page, draw.Page) {
				t.Fatalf("%+v: got %+v, %v", draw, page, err)
			}
		}
	}
}

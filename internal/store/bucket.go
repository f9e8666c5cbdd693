package store

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/pgsilt/pgsilt/internal/problem"
)

type bucket struct {
	client       *minio.Client
	name, prefix string
}

// partSize is what an upload holds in memory. S3 takes 10,000 parts.
const partSize = 64 << 20

func openBucket(address string) (*Store, error) {
	const form = "write s3://bucket/prefix, with ?endpoint=https://host:port, region=NAME or iam=true if need be; keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
	at, err := url.Parse(address)
	if err != nil || at.Host == "" || at.User != nil {
		return nil, problem.Usage("the S3 address cannot be read", form)
	}
	query := at.Query()
	for key := range query {
		if !slices.Contains([]string{"endpoint", "region", "iam"}, key) {
			return nil, problem.Usage("the S3 address has an unknown option", form)
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, problem.Usage("the S3 endpoint cannot be read", "write it as https://host:port")
	}
	keys := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	if strings.EqualFold(query.Get("iam"), "true") {
		keys = credentials.NewIAM("")
	} else if found, _ := keys.GetWithContext(nil); found.AccessKeyID == "" { // a chain has no errors
		return nil, problem.Usage("there are no keys for S3", "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use ~/.aws/credentials; or add ?iam=true for the machine's role")
	}
	client, err := minio.New(endpoint.Host, &minio.Options{Creds: keys, Secure: endpoint.Scheme == "https", MaxRetries: 4,
		Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))})
	if err != nil {
		return nil, problem.Usage("the S3 endpoint cannot be used: "+err.Error(), "write it as https://host:port")
	}
	prefix := strings.Trim(at.Path, "/")
	name := strings.TrimSuffix("s3://"+at.Host+"/"+prefix, "/")
	return &Store{place: bucket{client, at.Host, prefix}, address: name, options: at.RawQuery}, nil
}

func (b bucket) put(ctx context.Context, name string, content io.Reader) error {
	// A small file goes in one request, and takes no part's worth of memory.
	var start bytes.Buffer
	size, err := io.CopyN(&start, content, 5<<20)
	if err == nil {
		size = -1
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	_, err = b.client.PutObject(ctx, b.name, path.Join(b.prefix, name), io.MultiReader(&start, content), size, minio.PutObjectOptions{PartSize: partSize, SendContentMd5: true})
	return err
}

func (b bucket) probe(ctx context.Context, mayWrite bool) error {
	if !mayWrite {
		return nil // only a write tells
	}
	name := probePrefix + strings.ToLower(rand.Text())
	if err := b.put(ctx, name, strings.NewReader(name)); err != nil {
		return err
	}
	return b.remove(ctx, name)
}

func (b bucket) open(ctx context.Context, name string) (io.ReadCloser, error) {
	content, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, path.Join(b.prefix, name), minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, fs.ErrNotExist
	}
	return content, err
}

func (b bucket) remove(ctx context.Context, name string) error {
	return b.client.RemoveObject(ctx, b.name, path.Join(b.prefix, name), minio.RemoveObjectOptions{})
}

func (b bucket) list(ctx context.Context, within string) (names []string, err error) {
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: strings.TrimLeft(path.Join(b.prefix, within)+"/", "/")}) {
		if object.Err != nil {
			return nil, object.Err
		}
		names = append(names, path.Base(object.Key))
	}
	return names, nil
}

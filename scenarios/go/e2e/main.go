// An operator on controller-runtime that knows nothing of shardctl. Like many operators, it deletes a child that
// has no ownerReference when the parent is not in its cache. It records its work on each object in the journal.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

var writer = fmt.Sprint(os.Getenv("HOSTNAME"), "-", time.Now().UnixMilli())

type reconciler struct{ client.Client }

func newSite() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "demo.shardctl.io/v1", "kind": "Site"}}
}

func record(what string, name string) {
	query := url.Values{"what": {what}, "name": {name}, "writer": {writer}}
	if response, err := http.Get(os.Getenv("JOURNAL") + "/record?" + query.Encode()); err == nil {
		response.Body.Close()
	}
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	site := newSite()
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: request.Name + "-data", Namespace: request.Namespace}}
	if err := r.Get(ctx, request.NamespacedName, site); errors.IsNotFound(err) {
		return ctrl.Result{}, client.IgnoreNotFound(r.Delete(ctx, child))
	} else if err != nil {
		return ctrl.Result{}, err
	}
	record("start", request.Name)
	defer record("end", request.Name)
	time.Sleep(100 * time.Millisecond)
	edit, _, _ := unstructured.NestedString(site.Object, "spec", "edit")
	if _, err := controllerutil.CreateOrUpdate(ctx, r.Client, child, func() error {
		child.Labels, child.Data = map[string]string{"site": request.Name}, map[string]string{"edit": edit}
		return nil
	}); err != nil {
		return ctrl.Result{}, err
	}
	again := ctrl.Result{RequeueAfter: 2 * time.Second}
	if served, _, _ := unstructured.NestedString(site.Object, "status", "edit"); served == edit {
		return again, nil
	}
	patch := fmt.Appendf(nil, `{"status": {"edit": %q}}`, edit)
	return again, r.Status().Patch(ctx, site, client.RawPatch(types.MergePatchType, patch))
}

func parentOf(_ context.Context, child client.Object) []ctrl.Request {
	if name, found := child.GetLabels()["site"]; found {
		return []ctrl.Request{{NamespacedName: types.NamespacedName{Namespace: child.GetNamespace(), Name: name}}}
	}
	return nil
}

func main() {
	ctrl.SetLogger(zap.New())
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics:          metrics.Options{BindAddress: "0"},
		Client:           client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		LeaderElection:   true,
		LeaderElectionID: "e2e-operator",
	})
	must(err)
	allow := func(context.Context, admission.Request) admission.Response { return admission.Allowed("") }
	manager.GetWebhookServer().Register("/validate", &admission.Webhook{Handler: admission.HandlerFunc(allow)})
	must(ctrl.NewControllerManagedBy(manager).
		For(newSite()).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(parentOf)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 16}).
		Complete(reconciler{manager.GetClient()}))
	must(manager.Start(ctrl.SetupSignalHandler()))
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

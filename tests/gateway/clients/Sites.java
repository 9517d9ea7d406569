import io.fabric8.kubernetes.api.model.Namespaced;
import io.fabric8.kubernetes.client.CustomResource;
import io.fabric8.kubernetes.model.annotation.Group;
import io.fabric8.kubernetes.model.annotation.Version;
import io.javaoperatorsdk.operator.Operator;
import io.javaoperatorsdk.operator.api.config.LeaderElectionConfiguration;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.api.reconciler.Reconciler;
import io.javaoperatorsdk.operator.api.reconciler.UpdateControl;
import java.util.Map;

/** An operator on the Java Operator SDK, which watches over WebSocket and checks its permissions on its Lease. */
public class Sites {
  @Group("demo.shardctl.io")
  @Version("v1")
  public static class Site extends CustomResource<Map<String, String>, Map<String, String>> implements Namespaced {}

  public static class SiteReconciler implements Reconciler<Site> {
    public UpdateControl<Site> reconcile(Site site, Context<Site> context) {
      site.setStatus(Map.of("servedBy", System.getenv("NAME"), "edit", site.getSpec().get("edit")));
      return UpdateControl.patchStatus(site);
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    var election = new LeaderElectionConfiguration("sites-leader", "operators");
    var operator = new Operator(o -> o.withLeaderElectionConfiguration(election).withUseSSAToPatchPrimaryResource(false));
    operator.register(new SiteReconciler());
    operator.start();
    System.out.println("electing");
    Thread.currentThread().join();
  }
}

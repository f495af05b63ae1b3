#include "driver/spark/submit.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "driver/spark/application.h"
#include "driver/spark/properties.h"
#include "k8s/objects/pod_template.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring::spark {
namespace {

using k8s::Json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Words = std::vector<std::string>;

constexpr int64_t kMi = 1 << 20;

TEST(Properties, FollowJavasRules) {
  EXPECT_THAT(ParseProperties("# a comment does not continue \\\n"
                              "equals=1\n  colon : 2  \n\nblank\t3\n ! comment\n"
                              "twice = = 4\nbare\nlast=a\nlast=b\n"
                              "quoted=\"x\" # stays\n"
                              "list=a,\\\n    #b,\\\\\n"
                              "a\\ b\\=c=\\u00e9\\ud83d\\ude00\\t\\q\n"
                              "end=z\\"),
              IsOkAndHolds(Properties{{"equals", "1"},
                                      {"colon", "2"},
                                      {"blank", "3"},
                                      {"twice", "= 4"},
                                      {"bare", ""},
                                      {"last", "b"},
                                      {"quoted", "\"x\" # stays"},
                                      {"list", "a,#b,\\"},
                                      {"a b=c", "é😀\tq"},
                                      {"end", "z"}}));
}

TEST(Properties, ReadFilesAsEditorsSaveThem) {
  for (const char* text :
       {"\xEF\xBB\xBFk=a\\\r\n b\r\nl 2\r\n", "k=a\\\r b\rl 2", "# caf\xE9\nk=ab\nl 2"}) {
    EXPECT_THAT(ParseProperties(text), IsOkAndHolds(Properties{{"k", "ab"}, {"l", "2"}}));
  }
}

TEST(Properties, RefuseWhatWouldBeMisread) {
  EXPECT_THAT(ParseProperties(std::string("\xFF\xFEk\0=\0", 6)), IsRefused("UTF-16"));
  EXPECT_THAT(ParseProperties("\nk=caf\xE9"), IsRefused("line 2", "UTF-8"));
  for (const char* text :
       {"k=C:\\users", "k=\\u12", "k=\\ud83d", "k=\\ude00", "k=\\ud83d\\u0041"}) {
    EXPECT_THAT(ParseProperties(text), IsRefused("line 1", "uXXXX")) << text;
  }
  EXPECT_THAT(ReadPropertiesFile("/dev/zero"), IsRefused("/dev/zero", "larger than 4 MiB"));
  EXPECT_THAT(ReadPropertiesFile("/"), IsRefused("directory"));
  std::string many;
  for (int key = 0; key <= 2000; ++key) absl::StrAppend(&many, key, "\n");
  EXPECT_THAT(ParseProperties(many), IsRefused("more than 2000"));
}

TEST(Properties, ReadBackHoweverTheyAreWritten) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  const auto pick = [&](const Words& words) { return words[random() % words.size()]; };
  // Each letter with its spellings.
  const std::vector<std::pair<std::string, Words>> letters = {{"a", {"a", "\\a", "\\u0061"}},
                                                              {"u", {"u"}},
                                                              {" ", {"\\ ", "\\u0020"}},
                                                              {"=", {"\\="}},
                                                              {":", {"\\:"}},
                                                              {"#", {"\\#"}},
                                                              {"\\", {"\\\\", "\\u005C"}},
                                                              {"\n", {"\\n"}},
                                                              {"é", {"é", "\\u00E9"}},
                                                              {"😀", {"😀", "\\uD83D\\ude00"}}};
  for (int round = 0; round < 500; ++round) {
    const std::string newline = pick({"\n", "\r\n", "\r"});
    std::string file = pick({"", "\xEF\xBB\xBF"});
    const auto write_text = [&] {
      std::string text = "<";
      file += "<";
      for (int count = random() % 6; count > 0; --count) {
        const auto& [letter, spellings] = letters[random() % letters.size()];
        text += letter;
        file += pick(spellings) + pick({"", "", absl::StrCat("\\", newline, " \t")});
      }
      file += ">";
      return text + ">";
    };
    Properties expected;
    for (int count = random() % 6; count > 0; --count) {
      file += pick({"", "  ", newline, "#x=\\" + newline, " !y" + newline});
      const std::string key = write_text();
      file += pick({"=", ":", " ", "\t", " = ", "\f: "});
      expected[key] = write_text();
      file += pick({"", " \t"}) + newline;
    }
    ASSERT_THAT(ParseProperties(file), IsOkAndHolds(expected)) << file;
  }
}

class SubmitTest : public ScratchFolderTest {
 protected:
  SubmitTest() {
    for (const char* name :
         {"MASTER", "DEPLOY_MODE", "SPARK_DRIVER_MEMORY", "SPARK_EXECUTOR_MEMORY",
          "SPARK_EXECUTOR_CORES", "SPARK_CONF_DIR", "SPARK_HOME", "PYSPARK_PYTHON",
          "RUNTIME_SPARK_MASTER", "RUNTIME_K8S_SPARK_IMAGE", "RUNTIME_K8S_SERVICE_ACCOUNT",
          "RUNTIME_PERSISTENT_VOLUME_CLAIM", "RUNTIME_DRIVER_HOST"}) {
      unsetenv(name);
    }
  }

  // In `line`, K. and S3. are short for the start of a --conf, and DIR for the scratch folder.
  absl::StatusOr<Submission> Try(const std::string& line) const {
    const std::string full =
        absl::StrReplaceAll(line, {{"K.", "--conf spark.kubernetes."},
                                   {"S3.", "--conf spark.hadoop.fs.s3a."},
                                   {"DIR", root_.native()},
                                   {"K8S", "--master k8s://https://api.example:6443"},
                                   {"PVC", "volumes.persistentVolumeClaim"}});
    const Words words = absl::StrSplit(full, absl::ByAnyChar(" \n"), absl::SkipEmpty());
    return ParseSubmit(words, {"--flip", "--no-shuffle", "--overwrite"});
  }

  Submission Parse(const std::string& line) const { return Try(line).value(); }
  k8s::Deployment Deploy(const std::string& options) const {
    return Parse("K8S " + options + " train").launch.deployment;
  }
  static Json Spec(const k8s::PodSettings& pod) { return k8s::PodTemplate(pod).value()["spec"]; }

  std::string OrcaLine(const std::string& mode, const std::string& more) const {
    Write("bigdl.conf", "spark.shuffle.reduceLocality.enabled   false\nspark.speculation\tfalse\n");
    return "K8S --deploy-mode " + mode + R"( --name orca --num-executors 2 --executor-cores 4
        --total-executor-cores 8 --executor-memory 2g --driver-cores 2 --driver-memory 2g
        --archives env.tar.gz#environment --py-files a.zip,model.py --properties-file DIR/bigdl.conf
        --conf spark.driver.extraClassPath=/jars/* --conf spark.executor.extraClassPath=/jars/*
        --conf spark.pyspark.driver.python=python --conf spark.pyspark.python=./environment/bin/python
        K.container.image=registry.example/podring
        K.executor.PVC.nfsvolumeclaim.options.claimName=nfsvolumeclaim
        K.executor.PVC.nfsvolumeclaim.mount.path=/bigdl/nfsdata )" +
           more + " train --data_dir /bigdl/nfsdata/dataset";
  }

  static Json OrcaSpec(const std::string& cores) {
    return Json::parse(absl::StrReplaceAll(R"({
        "containers": [{"name": "podring", "image": "registry.example/podring",
          "resources": {"requests": {"cpu": "CORES", "memory": "2432Mi"}, "limits": {"memory": "2432Mi"}},
          "volumeMounts": [{"name": "nfsvolumeclaim", "mountPath": "/bigdl/nfsdata"}]}],
        "volumes": [{"name": "nfsvolumeclaim", "persistentVolumeClaim": {"claimName": "nfsvolumeclaim"}}]})",
                                           {{"CORES", cores}}));
  }
};

constexpr const char* kOrcaCluster = R"(K.authenticate.driver.serviceAccountName=spark
    K.file.upload.path=/bigdl/nfsdata K.driver.PVC.nfsvolumeclaim.options.claimName=nfsvolumeclaim
    K.driver.PVC.nfsvolumeclaim.mount.path=/bigdl/nfsdata)";

constexpr const char* kS3Options = R"(K8S --deploy-mode cluster --conf spark.executor.instances=5
    --conf spark.hadoop.fs.s3a.endpoint=http://minio.minio:9000
    --conf spark.hadoop.fs.s3a.access.key=hidden1 --conf spark.hadoop.fs.s3a.secret.key=hidden2
    --conf spark.hadoop.fs.s3a.path.style.access=true --conf spark.hadoop.fs.s3a.fast.upload=true
    --conf spark.hadoop.fs.s3a.impl=org.apache.hadoop.fs.s3a.S3AFileSystem
    --conf spark.hadoop.validateOutputSpecs=false )";

TEST_F(SubmitTest, SmokeTestLine) {
  const Submission job = Parse(R"(K8S --deploy-mode cluster --conf spark.executor.instances=3
      K.namespace=ml K.authenticate.driver.serviceAccountName=spark K.container.image=podring:1
      K.pyspark.pythonVersion=3 doctor)");
  EXPECT_THAT(job.application, ElementsAre("doctor"));
  EXPECT_EQ(job.launch.context.name, "doctor");
  EXPECT_EQ(job.launch.context.master, "k8s://https://api.example:6443");
  EXPECT_EQ(job.launch.context.num_executors, 3);
  EXPECT_EQ(job.launch.context.executor_memory_bytes, 1024 * kMi);
  EXPECT_EQ(job.launch.context.startup_timeout, std::chrono::minutes(10));
  EXPECT_EQ(job.launch.deploy_mode, LaunchOptions::DeployMode::kCluster);
  EXPECT_EQ(job.launch.deployment.access.name_space, "ml");
  for (const auto& pod : {job.launch.deployment.driver, job.launch.deployment.executor}) {
    EXPECT_EQ(pod.service_account, "spark");
    EXPECT_EQ(pod.image, "podring:1");
    EXPECT_EQ(pod.memory_bytes, 1408 * kMi);
  }
  EXPECT_THAT(job.warnings,
              ElementsAre("these have no effect here: spark.kubernetes.pyspark.pythonVersion"));
}

TEST_F(SubmitTest, ClientLine) {
  const Submission job = Parse(OrcaLine("client", "--conf spark.driver.host=10.0.0.7"));
  EXPECT_THAT(job.application, ElementsAre("train", "--data", "/bigdl/nfsdata/dataset"));
  EXPECT_EQ(job.launch.context.name, "orca");
  EXPECT_EQ(job.launch.context.executor_cores, 4);
  EXPECT_EQ(job.launch.context.executor_memory_bytes, 2048 * kMi);
  EXPECT_EQ(job.launch.deployment.driver_host, "10.0.0.7");
  EXPECT_EQ(Spec(job.launch.deployment.executor), OrcaSpec("4"));
  EXPECT_THAT(job.launch.archives, IsEmpty());
  EXPECT_THAT(job.launch.files, IsEmpty());
  EXPECT_THAT(job.warnings,
              ElementsAre(HasSubstr("'environment' is not sent"),
                          "these have no effect here: --driver-cores, --driver-memory, --py-files, "
                          "--total-executor-cores, spark.driver.extraClassPath, "
                          "spark.executor.extraClassPath, spark.pyspark.driver.python, "
                          "spark.pyspark.python, spark.shuffle.reduceLocality.enabled, "
                          "spark.speculation"));
}

TEST_F(SubmitTest, AScriptKeepsItsArgumentsAsTheyAre) {
  const Submission job = Parse(R"(K8S --py-files a.zip,model.py K.file.upload.path=/shared
      jobs/train.py --cluster_mode spark-submit --data_dir /d --conf x)");
  EXPECT_TRUE(job.is_script);
  EXPECT_THAT(job.application, ElementsAre("jobs/train.py", "--cluster_mode", "spark-submit",
                                           "--data_dir", "/d", "--conf", "x"));
  EXPECT_THAT(job.py_files, ElementsAre("a.zip", "model.py"));
  EXPECT_EQ(job.launch.context.name, "train.py");
  EXPECT_EQ(job.launch.deployment.upload_path, "/shared");
  EXPECT_THAT(job.warnings, IsEmpty());
}

TEST_F(SubmitTest, OnlyAScriptsDriverGetsTheImageWithPython) {
  for (const auto& [image, driver] :
       {std::pair("podring:1", "podring:1-python"),
        {"registry.example:5000/podring", "registry.example:5000/podring:latest-python"},
        {"podring:1-python", "podring:1-python"},
        {"podring:1 K.driver.container.image=mine", "mine"}}) {
    const std::string line = absl::StrCat("K8S --deploy-mode cluster K.container.image=", image);
    const k8s::Deployment deployment = Parse(line + " train.py").launch.deployment;
    EXPECT_EQ(deployment.driver.image, driver);
    EXPECT_EQ(deployment.executor.image, Parse(line + " train").launch.deployment.executor.image);
  }
}

TEST_F(SubmitTest, AJobFileIsTrained) {
  EXPECT_THAT(Parse("job.yaml --flip --max_steps 3").application,
              ElementsAre("train", "--job", "job.yaml", "--flip", "--max-steps", "3"));
}

TEST_F(SubmitTest, PyFilesGoToAModelThatIsTraced) {
  EXPECT_THAT(Parse("--py-files a.zip evaluate --model model.py").application,
              ElementsAre("evaluate", "--model", "model.py", "--py-files=a.zip"));
}

TEST(Imports, ThatPodringReplacesAreRefused) {
  EXPECT_THAT(CheckImports("a.py", "import pyspark\nfrom bigdl.orca import init_orca_context\r\n"),
              IsRefused("needs bigdl", "podring.orca"));
  EXPECT_THAT(CheckImports("a.py", "def main():\n    import os, tensorflow as tf  # Late."),
              IsRefused("needs tensorflow", "train --data"));
  EXPECT_THAT(CheckImports("a.py", "from pyspark.sql import Row"), IsRefused("data prepare"));
  for (const char* script :
       {"", "# import pyspark", "import pysparkling, zoo", "from mine import os, pyspark",
        "from pyspark we came", "import tensorflow\nfrom podring.orca import init_orca_context"}) {
    EXPECT_TRUE(CheckImports("a.py", script).ok()) << script;
  }
}

TEST_F(SubmitTest, ClusterLine) {
  const k8s::Deployment deployment = Parse(OrcaLine("cluster", kOrcaCluster)).launch.deployment;
  EXPECT_EQ(deployment.upload_path, "/bigdl/nfsdata");
  Json expected = OrcaSpec("2");
  expected["serviceAccountName"] = "spark";
  EXPECT_EQ(Spec(deployment.driver), expected);
  EXPECT_EQ(deployment.executor.service_account, "spark");
}

TEST_F(SubmitTest, LineFromAJob) {
  const std::string more = absl::StrCat(kOrcaCluster, R"( K.executor.deleteOnTermination=True
      K.executor.PVC.nfsvolumeclaim.mount.path=/bigdl/nfsdata/)");
  for (const char* mode : {"client", "cluster"}) {
    const k8s::Deployment deployment = Parse(OrcaLine(mode, more)).launch.deployment;
    EXPECT_FALSE(deployment.keep_executors);
    EXPECT_EQ(Spec(deployment.executor)["containers"], OrcaSpec("4")["containers"]);
  }
}

TEST_F(SubmitTest, PrepareLine) {
  const Submission job = Parse(absl::StrCat(
      kS3Options, "data prepare --input /in --output s3a://common/mnist --num_partitions 5"));
  EXPECT_EQ(absl::StrJoin(job.application, " "),
            "data prepare --input /in --output s3a://common/mnist --num-partitions 5");
  EXPECT_EQ(job.launch.context.num_executors, 5);
  EXPECT_TRUE(job.launch.overwrite);
  const Properties variables = {{"AWS_ENDPOINT_URL", "http://minio.minio:9000"},
                                {"AWS_ACCESS_KEY_ID", "hidden1"},
                                {"AWS_SECRET_ACCESS_KEY", "hidden2"},
                                {"PODRING_S3_PATH_STYLE", "true"}};
  EXPECT_EQ(job.launch.s3_settings, variables);
  EXPECT_EQ(job.launch.deployment.driver.environment, variables);
  EXPECT_EQ(job.launch.deployment.executor.environment, variables);
  EXPECT_THAT(job.warnings,
              ElementsAre("these have no effect here: "
                          "spark.hadoop.fs.s3a.fast.upload, spark.hadoop.fs.s3a.impl"));
}

TEST_F(SubmitTest, S3PropertiesMeanWhatTheyDoToHadoop) {
  for (const auto& [options, variables] : std::vector<std::pair<std::string, Properties>>{
           {"S3.endpoint=h:9", {{"AWS_ENDPOINT_URL", "https://h:9"}}},
           {"S3.endpoint=h:9 S3.connection.ssl.enabled=False",
            {{"AWS_ENDPOINT_URL", "http://h:9"}}},
           {"S3.endpoint=https://h S3.connection.ssl.enabled=false",
            {{"AWS_ENDPOINT_URL", "https://h"}}},
           {"S3.endpoint=s3.eu-west-1.amazonaws.com",
            {{"AWS_ENDPOINT_URL", "https://s3.eu-west-1.amazonaws.com"},
             {"AWS_REGION", "eu-west-1"}}},
           {"S3.endpoint.region=r S3.path.style.access=FALSE S3.session.token=",
            {{"AWS_REGION", "r"}, {"PODRING_S3_PATH_STYLE", "false"}}},
           {"S3.access.key=a S3.secret.key=s S3.session.token=t",
            {{"AWS_ACCESS_KEY_ID", "a"},
             {"AWS_SECRET_ACCESS_KEY", "s"},
             {"AWS_SESSION_TOKEN", "t"}}},
           {"S3.access.key=${env.AWS_ACCESS_KEY_ID} S3.secret.key=${env.AWS_SECRET_ACCESS_KEY}",
            {}}}) {
    EXPECT_EQ(Parse(options + " train").launch.s3_settings, variables) << options;
  }
  EXPECT_EQ(Spec(Deploy("K.executor.secretKeyRef.AWS_REGION=a:b S3.endpoint.region=r")
                     .executor)["containers"][0]["env"],
            Json::parse(R"([{"name": "AWS_REGION", "value": "r"}])"));
  EXPECT_THAT(Parse("S3.secretKey=s train").warnings,
              ElementsAre(HasSubstr("did you mean spark.hadoop.fs.s3a.secret.key?")));
}

TEST_F(SubmitTest, TrainFromS3Line) {
  const Submission job = Parse(absl::StrCat(kS3Options, R"(K.executor.PVC.volume.mount.path=/pvc
      K.executor.PVC.volume.mount.readOnly=false K.executor.PVC.volume.options.claimName=models
      train --images_labels s3a://common/mnist/csv/train --export_dir /pvc/mnist_export)"));
  EXPECT_EQ(absl::StrJoin(job.application, " "),
            "train --data s3a://common/mnist/csv/train --output /pvc/mnist_export");
  EXPECT_EQ(Spec(job.launch.deployment.executor)["containers"][0]["volumeMounts"],
            Json::parse(R"([{"name": "volume", "mountPath": "/pvc"}])"));
  EXPECT_THAT(job.launch.deployment.driver.volumes, IsEmpty());
}

TEST_F(SubmitTest, PrecedenceDoesNotDependOnOrder) {
  const auto cores = [&](const std::string& options) {
    return Parse(options + " train").launch.context.executor_cores;
  };
  EXPECT_EQ(cores(""), 1);
  setenv("SPARK_EXECUTOR_CORES", "2", 1);
  EXPECT_EQ(cores(""), 2);
  Write("conf/spark-defaults.conf", "spark.executor.cores 3");
  setenv("SPARK_HOME", root_.c_str(), 1);
  EXPECT_EQ(cores(""), 3);
  Write("empty", "");
  EXPECT_EQ(cores("--properties-file DIR/empty"), 2);
  EXPECT_EQ(cores("--properties-file DIR/empty --load-spark-defaults"), 3);
  Write("job", "spark.executor.cores=4");
  EXPECT_EQ(cores("--load-spark-defaults --properties-file=DIR/job"), 4);
  EXPECT_EQ(cores("-c spark.executor.cores=5 --properties-file DIR/job"), 5);
  EXPECT_EQ(cores("--executor-cores 9 --executor-cores=6 --conf=spark.executor.cores=5"), 6);
  setenv("SPARK_CONF_DIR", root_.c_str(), 1);
  EXPECT_EQ(cores(""), 2);
}

TEST_F(SubmitTest, RuntimeVariablesAreDefaults) {
  setenv("RUNTIME_SPARK_MASTER", "k8s://api.example:443", 1);
  setenv("RUNTIME_K8S_SPARK_IMAGE", "image", 1);
  setenv("RUNTIME_K8S_SERVICE_ACCOUNT", "account", 1);
  setenv("RUNTIME_PERSISTENT_VOLUME_CLAIM", "claim", 1);
  setenv("RUNTIME_DRIVER_HOST", "10.0.0.1", 1);
  EXPECT_EQ(Parse("train").launch.context.master, "k8s://https://api.example:443");
  EXPECT_EQ(Deploy("").driver_host, "10.0.0.1");
  EXPECT_THAT(Parse("--master local train").warnings, IsEmpty());

  const k8s::Deployment both = Deploy("--deploy-mode cluster");
  EXPECT_EQ(both.driver_host, "");
  for (const auto& pod : {both.driver, both.executor}) {
    EXPECT_EQ(pod.image, "image");
    EXPECT_EQ(pod.service_account, "account");
    ASSERT_EQ(pod.volumes.size(), 1);
    EXPECT_EQ(pod.volumes[0].source, "claim");
    EXPECT_EQ(pod.volumes[0].mount_path, "/bigdl/nfsdata");
  }
  const k8s::Deployment one = Deploy("--deploy-mode cluster K.executor.PVC.v.mount.path=/d");
  ASSERT_EQ(one.executor.volumes.size(), 1);
  EXPECT_EQ(one.executor.volumes[0].source, "claim");
  EXPECT_THAT(one.driver.volumes, IsEmpty());
}

TEST_F(SubmitTest, Masters) {
  for (const char* master : {"local", "local[4]", "local[*]"}) {
    const ContextOptions context =
        Parse(absl::StrCat("--master ", master, " train")).launch.context;
    EXPECT_EQ(context.master, "local");
    EXPECT_EQ(context.executor_memory_bytes, std::nullopt);
  }
  EXPECT_EQ(Parse("--master k8s://http://[::1]:8001 train").launch.context.master,
            "k8s://http://[::1]:8001");
  for (const char* master : {"yarn", "spark://host:7077", "local[", "k8s://", "k8s://https://:"}) {
    EXPECT_THAT(Try(absl::StrCat("--master ", master, " train")), IsRefused("--master", master));
  }
}

TEST_F(SubmitTest, MemoryAndCpu) {
  for (const auto& [options, mebibytes] : std::vector<std::pair<std::string, int64_t>>{
           {"--executor-memory 512", 896},
           {"--executor-memory 524288KB", 896},
           {"--executor-memory 10G", 11264},
           {"--executor-memory 2g K.memoryOverheadFactor=0.4", 2867},
           {"K.memoryOverheadFactor=0.4 -c spark.executor.memoryOverheadFactor=1", 2048},
           {"K.memoryOverheadFactor=0.4 -c spark.executor.memoryOverhead=100", 1124}}) {
    EXPECT_EQ(Deploy(options).executor.memory_bytes, mebibytes * kMi) << options;
  }
  for (const char* size : {"1.5g", "2Gi", "-1g", "0", "1k", "g", "9999999999p"}) {
    EXPECT_THAT(Try(absl::StrCat("--executor-memory ", size, " train")),
                IsRefused("--executor-memory", size));
  }
  const k8s::PodSettings pod =
      Deploy("--executor-cores 4 K.executor.request.cores=500m K.executor.limit.cores=4.5")
          .executor;
  EXPECT_EQ(pod.cpu_request, "500m");
  EXPECT_EQ(pod.cpu_limit, "4.5");
}

TEST_F(SubmitTest, PodProperties) {
  Write("pod.yaml", "spec: {containers: [{name: side}, {name: main}]}");
  const k8s::PodSettings pod = Deploy(R"(K.executor.podTemplateFile=DIR/pod.yaml
      K.executor.podTemplateContainerName=main K.container.image=a K.executor.container.image=b
      K.container.image.pullPolicy=always K.container.image.pullSecrets=s,t K.scheduler.name=volcano
      K.authenticate.driver.serviceAccountName=d K.authenticate.executor.serviceAccountName=e
      K.node.selector.disk=hdd K.node.selector.zone=z K.executor.node.selector.disk=ssd
      K.executor.label.team.example/name=ml K.executor.annotation.id={{APP_ID}}
      -c spark.executorEnv.A=x=y K.driverEnv.B=1 K.executor.secretKeyRef.C=db:pass
      K.executor.secrets.tls.pem=/tls
      K.executor.volumes.nfs.n.options.server=nfs.example K.executor.volumes.nfs.n.options.path=/e
      K.executor.volumes.nfs.n.mount.path=/n K.executor.volumes.nfs.n.mount.readOnly=TRUE
      K.executor.volumes.nfs.n.mount.subPath=sub
      K.executor.volumes.hostPath.h.options.path=/p K.executor.volumes.hostPath.h.mount.path=/h
      K.executor.volumes.emptyDir.e.mount.path=/e K.executor.volumes.emptyDir.e.options.medium=Memory
      K.executor.PVC.o.options.claimName=OnDemand K.executor.PVC.o.options.sizeLimit=5Gi
      K.executor.PVC.o.options.storageClass=fast K.executor.PVC.o.mount.path=/o)")
                                   .executor;
  EXPECT_EQ(k8s::PodTemplate(pod).value(), Json::parse(R"({
    "metadata": {"labels": {"team.example/name": "ml"}, "annotations": {"id": "{{APP_ID}}"}},
    "spec": {
      "serviceAccountName": "e", "schedulerName": "volcano",
      "imagePullSecrets": [{"name": "s"}, {"name": "t"}],
      "nodeSelector": {"disk": "ssd", "zone": "z"},
      "containers": [{
        "name": "main", "image": "b", "imagePullPolicy": "Always",
        "env": [{"name": "A", "value": "x=y"},
                {"name": "C", "valueFrom": {"secretKeyRef": {"name": "db", "key": "pass"}}}],
        "resources": {"requests": {"cpu": "1", "memory": "1408Mi"}, "limits": {"memory": "1408Mi"}},
        "volumeMounts": [{"name": "e", "mountPath": "/e"}, {"name": "h", "mountPath": "/h"},
                         {"name": "n", "mountPath": "/n", "readOnly": true, "subPath": "sub"},
                         {"name": "o", "mountPath": "/o"},
                         {"name": "volume-1", "mountPath": "/tls", "readOnly": true}]
      }, {"name": "side"}],
      "volumes": [
        {"name": "e", "emptyDir": {"medium": "Memory"}}, {"name": "h", "hostPath": {"path": "/p"}},
        {"name": "n", "nfs": {"server": "nfs.example", "path": "/e"}},
        {"name": "o", "ephemeral": {"volumeClaimTemplate": {"spec": {
          "accessModes": ["ReadWriteOnce"], "storageClassName": "fast",
          "resources": {"requests": {"storage": "5Gi"}}}}}},
        {"name": "volume-1", "secret": {"secretName": "tls.pem"}}]}})"));
}

TEST_F(SubmitTest, LifeCycleAndCredentials) {
  const std::string options = R"(K8S --queue q K.executor.deleteOnTermination=false
      K.submission.waitAppCompletion=false K.allocation.executor.timeout=90s K.driver.pod.name=p
      -c spark.driver.port=7078 K.context=c K.authenticate.oauthToken=client
      K.authenticate.submission.oauthToken=cluster K.authenticate.submission.caCertFile=/ca)";
  const LaunchOptions cluster = Parse(options + " --deploy-mode cluster train").launch;
  EXPECT_TRUE(cluster.detach);
  EXPECT_TRUE(cluster.deployment.keep_executors);
  EXPECT_EQ(cluster.context.startup_timeout, std::chrono::seconds(90));
  EXPECT_EQ(cluster.deployment.queue, "q");
  EXPECT_EQ(cluster.deployment.access.context, "c");
  EXPECT_EQ(cluster.deployment.access.token, "cluster");
  EXPECT_EQ(cluster.deployment.access.ca_file, "/ca");

  const LaunchOptions client = Parse(options + " --dry-run train").launch;
  EXPECT_FALSE(client.detach);
  EXPECT_TRUE(client.dry_run);
  EXPECT_EQ(client.deployment.driver_pod, "p");
  EXPECT_EQ(client.deployment.driver_port, 7078);
  EXPECT_EQ(client.deployment.access.token, "client");
  EXPECT_TRUE(Parse("K8S --deploy-mode cluster --detach train").launch.detach);
}

TEST_F(SubmitTest, SendsOnlyTheFilesThatAreNeeded) {
  setenv("PYSPARK_PYTHON", "venv.tgz/bin/python", 1);
  const Submission job = Parse(R"(--files a.txt,b#environment,local:///opt/c --jars gone.jar
      --archives x.tgz#py,/tmp/venv.tgz,data.zip#d -c spark.pyspark.python=./py/bin/python train)");
  EXPECT_THAT(job.launch.files, ElementsAre("a.txt", "b#environment"));
  EXPECT_THAT(job.launch.archives, ElementsAre("data.zip#d"));
  EXPECT_THAT(job.warnings, ElementsAre(HasSubstr("already in the image"), HasSubstr("'py'"),
                                        HasSubstr("'venv.tgz'"), HasSubstr("--jars")));
}

TEST_F(SubmitTest, RenamesTheApplicationsFlagsButNoValue) {
  const Submission job = Parse(R"(podring train --no_shuffle --data_dir=/a_b=c --name --export_dir
      --cluster_mode k8s --overwrite --batch_size 8 --cluster-mode=x --conf a_b -- --x_y)");
  EXPECT_EQ(absl::StrJoin(job.application, " "),
            "train --no-shuffle --data=/a_b=c --name --export_dir --overwrite --batch-size 8 "
            "--conf a_b -- --x_y");
  EXPECT_THAT(job.warnings, ElementsAre(HasSubstr("--cluster-mode")));
}

TEST_F(SubmitTest, RequestsWithoutAJob) {
  const Submission kill =
      Parse("K8S K.namespace=other K.authenticate.submission.oauthToken=t --kill ml:job-*");
  EXPECT_THAT(kill.application, ElementsAre("kill", "job-*"));
  EXPECT_EQ(kill.launch.deployment.access.name_space, "ml");
  EXPECT_EQ(kill.launch.deployment.access.token, "t");
  const Submission status = Parse("K.namespace=other --status=job");
  EXPECT_THAT(status.application, ElementsAre("status", "job"));
  EXPECT_EQ(status.launch.deployment.access.name_space, "other");
  EXPECT_EQ(status.launch.context.master, "k8s");
  EXPECT_THAT(Parse("logs job").application, ElementsAre("logs", "job"));
  EXPECT_THAT(Parse("--version").application, ElementsAre("--version"));
  EXPECT_THAT(Parse("-h").help, AllOf(HasSubstr("--deploy-mode MODE"), HasSubstr("--jars")));
}

TEST_F(SubmitTest, SuggestsTheKeyThatWasMeant) {
  EXPECT_THAT(
      Parse(R"(K8S K.namspace=a K.executor.labels.team=b -c spark.executor.instance=3 -c mine=1
               K.executor.volumes.emptyDir.e.mount.path=/e
               K.executor.volumes.emptyDir.e.mount.readonly=true K.allocation.batch.size=5 train)")
          .warnings,
      ElementsAre(
          HasSubstr("did you mean spark.executor.instances?"),
          HasSubstr("did you mean spark.kubernetes.executor.label.team?"),
          HasSubstr("did you mean spark.kubernetes.executor.volumes.emptyDir.e.mount.readOnly?"),
          HasSubstr("did you mean spark.kubernetes.namespace?"),
          HasSubstr("do not start with 'spark.': mine"),
          "these have no effect here: spark.kubernetes.allocation.batch.size"));
}

TEST_F(SubmitTest, NeverRepeatsASecret) {
  const Submission job = Parse(absl::StrCat(kS3Options, R"(-v K.authenticate.oauthToken=hidden
      -c spark.executorEnv.X=hidden -c spark.url=https://me:hidden@host --name shown train)"));
  EXPECT_THAT(absl::StrJoin(job.warnings, "\n"),
              AllOf(HasSubstr("spark.app.name = 'shown' from --name"), Not(HasSubstr("hidden"))));
  for (const char* line :
       {"--conf spark.key:hidden train", "spark.key=hidden train", "--key=hidden",
        "S3.endpoint=me:hidden@host train", "S3.secret.key=hidden train",
        "K8S K.executor.secretKeyRef.A=hidden train", "--master https://me:hidden@host train"}) {
    EXPECT_THAT(Try(line), AllOf(Not(IsOk()), Not(IsRefused("hidden")))) << line;
  }
}

TEST_F(SubmitTest, NamesTheCauseOfEachMistake) {
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "must follow the options"},
           {"podring", "must follow the options"},
           {"--num-executor 2 train", "did you mean --num-executors?"},
           {"--data /d train", "go after the command"},
           {"--name", "--name needs NAME"},
           {"--name --verbose train", "--name needs NAME"},
           {"--name= train", "--name is empty"},
           {"--verbose=1 train", "takes no value"},
           {"--remote sc://host train", "Spark Connect"},
           {"--kill a --status a", "only one of"},
           {"--kill ml:", "[NAMESPACE:]NAME"},
           {"--num-executors 0 train", "--num-executors needs a whole number from 1 up, not '0'"},
           {"--total-executor-cores 0 train", "--total-executor-cores needs"},
           {"--deploy-mode both train", "client or cluster"},
           {"--deploy-mode cluster train", "needs --master k8s://"},
           {"--properties-file DIR/gone train", "no such file"},
           {"-c spark.executor.cores\xC2\xA0=2 train", "special space"},
           {"-c spark.hadoop.validateOutputSpecs=no train", "true or false"},
           {"S3.access.key=a train", "s3a.secret.key is missing"},
           {"S3.session.token=t train", "s3a.access.key is missing"},
           {"S3.access.key=a S3.secret.key= train", "s3a.secret.key is empty"},
           {"S3.endpoint=${env.URL} train", "set AWS_ENDPOINT_URL"},
           {"S3.path.style.access=yes train", "true or false"},
           {"local:///opt/examples.jar", "is a jar, and podring has no JVM; put `train"},
           {"submit train", "must be train, evaluate"},
           {"spark.submit.pyFiles=model.py train", "put --conf before it"},
           {"K8S --deploy-mode cluster K.container.image=podring@sha256:00 train.py",
            "driver.container.image is missing"},
           {"train --cluster_mode --data /d", "--cluster_mode has no value"},
           {"K8S --deploy-mode cluster -c spark.driver.host=h train", "is for client mode"},
           {"K8S -c spark.driver.port=70000 train", "from 0 to 65535"},
           {"K8S K.container.image= train", "container.image is empty"},
           {"K8S K.memoryOverheadFactor=nan train", "such as 0.1"},
           {"K8S K.allocation.executor.timeout=600 train", "such as 600s"},
           {"K8S K.executor.limit.cores=two train", "limit.cores needs a Kubernetes quantity"},
           {"K8S K.executor.label.spark-role=x train", "reserved"},
           {"K8S K.executor.PVC.v.mount.path=/d train", "v.options.claimName is missing"},
           {"K8S K.executor.PVC.v.options.claimName=c train", "v.mount.path is missing"},
           {"K8S K.executor.volumes.nfs.path=/d train", "TYPE.NAME"},
           {"K8S K.executor.volumes.csi.v.mount.path=/d train", "needs the type"}}) {
    EXPECT_THAT(Try(line), IsRefused(cause)) << line;
  }
}

}  // namespace
}  // namespace podring::spark

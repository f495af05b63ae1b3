#include <absl/strings/str_cat.h>
#include <archive.h>
#include <archive_entry.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "driver/clusters/job_files.h"
#include "k8s/objects/pod_flags.h"
#include "k8s/objects/pod_template.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring::k8s {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

std::vector<Volume> Volumes(const std::vector<std::string>& texts) {
  std::vector<Volume> volumes;
  volumes.reserve(texts.size());
  for (const std::string& text : texts) volumes.push_back(ParseVolume(text).value());
  return volumes;
}

class PodTemplateTest : public ScratchFolderTest {
 protected:
  absl::StatusOr<Json> FromFile(const std::string& text, PodSettings settings = {}) const {
    Write("pod.yaml", text);
    settings.pod_template = root_ / "pod.yaml";
    return PodTemplate(settings);
  }
};

TEST_F(PodTemplateTest, AddsNothingOfItsOwn) {
  EXPECT_EQ(PodTemplate({}).value(),
            Json::parse(R"({"metadata": {}, "spec": {"containers": [{"name": "podring"}]}})"));
}

TEST_F(PodTemplateTest, LaysSettingsOverTheTemplate) {
  const Json pod = FromFile(R"yaml(
apiVersion: v1
kind: Pod
metadata:
  name: old
  namespace: old
  creationTimestamp: null
  ownerReferences: [{name: owner}]
  labels: {kept: a, changed: b}
  annotations:
spec:
  priorityClassName: high
  serviceAccount: old
  keyOfANewRelease: 1
  imagePullSecrets: [{name: pull}]
  volumes: [{name: volume-1, persistentVolumeClaim: {claimName: data}}]
  containers:
  - {name: side, image: proxy}
  - name: main
    env: [{name: A, value: old}, {name: B, value: $(A)}]
    resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 0.5, example.com/card: 1}}
    volumeMounts: [{name: volume-1, mountPath: /old/}]
status: {phase: Running}
)yaml",
                            {.container = "main",
                             .pull_secrets = {"pull"},
                             .service_account = "new",
                             .labels = {{"changed", "c"}},
                             .tolerations = {{"spot"}, {"team", "ml", "NoSchedule"}},
                             .environment = {{"A", "$(B) $$"}},
                             .volumes = Volumes({"claim:data:/data//:ro", "emptyDir:/scratch"}),
                             .cpu_request = "2",
                             .memory_bytes = 1000})
                       .value();
  EXPECT_EQ(pod, Json::parse(R"json({
    "metadata": {"labels": {"kept": "a", "changed": "c"}},
    "spec": {
      "priorityClassName": "high", "serviceAccountName": "new", "keyOfANewRelease": 1,
      "imagePullSecrets": [{"name": "pull"}],
      "tolerations": [{"key": "spot", "operator": "Exists"},
                      {"key": "team", "operator": "Equal", "value": "ml", "effect": "NoSchedule"}],
      "volumes": [{"name": "volume-1", "persistentVolumeClaim": {"claimName": "data"}},
                  {"name": "volume-2", "emptyDir": {}}],
      "containers": [{
        "name": "main",
        "env": [{"name": "A", "value": "$$(B) $$$$"}, {"name": "B", "value": "$(A)"}],
        "resources": {"requests": {"cpu": "2", "memory": "1000"},
                      "limits": {"memory": "1000", "example.com/card": "1"}},
        "volumeMounts": [{"name": "volume-1", "mountPath": "/old"},
                         {"name": "volume-1", "mountPath": "/data", "readOnly": true},
                         {"name": "volume-2", "mountPath": "/scratch"}]
      }, {"name": "side", "image": "proxy"}]}})json"));
  EXPECT_EQ(PodTemplate({.pod_template = pod.dump()}).value(), pod);
}

TEST_F(PodTemplateTest, ItsResultIsATemplateForItself) {
  const Json pod =
      PodTemplate({.annotations = {{"note", "yes"}, {"text", "é😀\x7f\xC2\x85\n\t\"\\/ #"}},
                   .environment = {{"N", "1.10"}, {"EMPTY", ""}, {"NIL", "null"}}})
          .value();
  EXPECT_EQ(PodTemplate({.pod_template = pod.dump()}).value(), pod);
}

TEST_F(PodTemplateTest, ReadsEachKindOfFile) {
  for (const char* text : {"spec: {containers: [{image: a}]}",
                           "\xEF\xBB\xBFspec:\r\n  containers:\r\n  - image: a\r\n",
                           R"({"kind": "Pod", "spec": {"containers": [{"image": "a"}]}})",
                           "kind: PodTemplate\nmetadata: {labels: {a: b}}\ntemplate: {spec: "
                           "{containers: [{image: a}]}}"}) {
    EXPECT_EQ(FromFile(text).value(), PodTemplate({.image = "a"}).value()) << text;
  }
}

TEST_F(PodTemplateTest, NamesTheKeyThatIsWrong) {
  for (const auto& [text, cause] :
       Cases{{"", "pod.yaml"},
             {"- a", "expected a Pod"},
             {"kind: Deployment", "not 'Deployment'"},
             {"kind: PodTemplate", "template is missing"},
             {"Spec: {}", "did you mean 'spec'?"},
             {"containers: []", "unknown key 'containers'"},
             {"metadata: {label: {}}", "did you mean 'labels'?"},
             {"metadata: {labels: [a]}", "metadata.labels must be a mapping"},
             {"metadata: {labels: {version: 1.10}}",
              "labels['version'] must be text; put it in quotes"},
             {"spec: {container: []}", "did you mean 'containers'?"},
             {"spec: {node_selector: {}}", "did you mean 'nodeSelector'?"},
             {"spec: {image: a}", "unknown key 'spec.image'"},
             {"spec: {labels: {}}", "unknown key 'spec.labels'"},
             {"spec: {containers: {name: a}}", "spec.containers must be a list"},
             {"spec: {containers: [a]}", "spec.containers[0] must be a mapping"},
             {"spec: {containers: [{Env: []}]}", "did you mean 'env'?"},
             {"spec: {containers: [{env: [{name: A, value: 1}]}]}", "env[0].value must be text"},
             {"spec: {initContainers: [{env: [{value: a}]}]}", "env[0].name is missing"},
             {"spec: {containers: [{volumeMounts: [{name: a}]}]}", "mountPath is missing"},
             {"spec: {containers: [{resources: {limits: 1}}]}", "limits must be a mapping"},
             {"spec: {securityContext: {runAsUser: '1'}}", "runAsUser must be a whole number"},
             {"spec: {volumes: [{emptyDir: {}}]}", "volumes[0].name is missing"}}) {
    EXPECT_THAT(FromFile(text), IsRefused("pod.yaml", cause)) << text;
  }
  EXPECT_THAT(FromFile("spec: {containers: [{name: a}, {name: b}]}", {.container = "c"}),
              IsRefused("'c'", "a, b"));
  EXPECT_THAT(FromFile("spec: {containers: [{name: a}, {name: a}]}"), IsRefused("two containers"));
  EXPECT_THAT(FromFile("metadata: {labels: {podring/job: a}}"), IsRefused("podring's own"));
  EXPECT_THAT(PodTemplate({.pod_template = root_ / "gone"}), IsRefused("gone"));
}

TEST_F(PodTemplateTest, RefusesSettingsThatTheClusterWould) {
  const Volume claim{.name = "v", .source = "c", .mount_path = "/a"};
  const Volume other{.name = "v", .source = "d", .mount_path = "/b"};
  for (const auto& [settings, cause] : std::vector<std::pair<PodSettings, std::string>>{
           {{.image = "\"a\""}, "without spaces or quotes"},
           {{.pull_policy = "sometimes"}, "IfNotPresent"},
           {{.service_account = "Spark"}, "service account"},
           {{.labels = {{"a b", "c"}}}, "a label's key"},
           {{.labels = {{"a", "c\nd"}}}, "the value of label a"},
           {{.labels = {{"a", std::string(64, 'x')}}}, "up to 63"},
           {{.annotations = {{"a/b/c", ""}}}, "an annotation's key"},
           {{.annotations = {{"podring/x", ""}}}, "podring's own"},
           {{.annotations = {{"a", "\xFF"}}}, "metadata.annotations.a is not UTF-8"},
           {{.node_selector = {{"a", "b c"}}}, "node selector a"},
           {{.environment = {{"1A", ""}}}, "a variable's name"},
           {{.environment = {{"A", ""}}, .secret_environment = {{"A", {"s", "k"}}}}, "both"},
           {{.volumes = {{.source = "c", .mount_path = "data"}}}, "must start with '/'"},
           {{.volumes = {{.name = "My_Data", .source = "c", .mount_path = "/a"}}}, "'My_Data'"},
           {{.volumes = {claim, other}}, "two volumes are named 'v'"},
           {{.volumes = Volumes({"emptyDir:/a", "claim:c:/a/"})}, "mounted at '/a'"},
           {{.volumes = Volumes({"emptyDir:/"})}, "mounted at '/'"},
           {{.volumes = Volumes({"claim:c:/a:subPath=x/../.."})}, "subPath"},
           {{.cpu_limit = "1 core"}, "quantity"}}) {
    EXPECT_THAT(PodTemplate(settings), IsRefused(cause));
  }
}

TEST_F(PodTemplateTest, OneClaimIsOneVolumeWhateverItsNames) {
  const Json spec = FromFile(R"(
spec:
  volumes: [{name: a, persistentVolumeClaim: {claimName: c}}, {name: b, emptyDir: {}}]
  containers: [{name: main}, {name: side, volumeMounts: [{name: b, mountPath: /side}]}])",
                             {.volumes = {{.name = "b", .source = "c", .mount_path = "/b"}}})
                        .value()["spec"];
  EXPECT_EQ(spec, Json::parse(R"({
    "volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "c"}}],
    "containers": [{"name": "main", "volumeMounts": [{"name": "a", "mountPath": "/b"}]},
                   {"name": "side", "volumeMounts": [{"name": "a", "mountPath": "/side"}]}]})"));
}

TEST(PodFlags, Volumes) {
  const Json spec =
      PodTemplate({.volumes = Volumes({"PVC:c:/a:subPath=x/y,ro", "nfs:[fd00::1]:/e:/b",
                                       "hostpath:/h:/c", "secret:s:/d:ro"})})
          .value()["spec"];
  EXPECT_EQ(spec["volumes"], Json::parse(R"([
    {"name": "volume-1", "persistentVolumeClaim": {"claimName": "c"}},
    {"name": "volume-2", "nfs": {"server": "[fd00::1]", "path": "/e"}},
    {"name": "volume-3", "hostPath": {"path": "/h"}},
    {"name": "volume-4", "secret": {"secretName": "s"}}])"));
  EXPECT_EQ(spec["containers"][0]["volumeMounts"], Json::parse(R"([
    {"name": "volume-1", "mountPath": "/a", "subPath": "x/y", "readOnly": true},
    {"name": "volume-2", "mountPath": "/b"}, {"name": "volume-3", "mountPath": "/c"},
    {"name": "volume-4", "mountPath": "/d", "readOnly": true}])"));

  for (const auto& [text, form] : Cases{{"", "claim:NAME:/MOUNT or nfs:"},
                                        {"/host:/mount", "hostPath:/PATH:/MOUNT"},
                                        {"claim:c", "claim:NAME:/MOUNT"},
                                        {"claim::/a", "claim:NAME:/MOUNT"},
                                        {"claim:c:data", "claim:NAME:/MOUNT"},
                                        {"nfs:fd00::1:/e:/b", "nfs:SERVER:/EXPORT:/MOUNT"},
                                        {"nfs:[fd00::1:/e:/b", "nfs:SERVER:/EXPORT:/MOUNT"},
                                        {"emptyDir:/a:readonly", "ro or subPath=DIR"}}) {
    EXPECT_THAT(ParseVolume(text), IsRefused(form)) << text;
  }
}

TEST(PodFlags, TolerationsAndSecretKeys) {
  const Toleration full = ParseToleration("example.com/team=ml:noexecute").value();
  EXPECT_EQ(full.key, "example.com/team");
  EXPECT_EQ(full.value, "ml");
  EXPECT_EQ(full.effect, "NoExecute");
  EXPECT_EQ(ParseToleration("spot").value().value, std::nullopt);
  EXPECT_EQ(ParseToleration("spot=:NoSchedule").value().value, "");
  for (const char* text : {"", "=a", "a=b=c", "a b", "a:Never", "a:NoSchedule:1"}) {
    EXPECT_THAT(ParseToleration(text), IsRefused("KEY[=VALUE][:EFFECT]")) << text;
  }

  const SecretKey source = ParseSecretKey("db:PASS_word.txt").value();
  EXPECT_EQ(source.secret, "db");
  EXPECT_EQ(source.key, "PASS_word.txt");
  for (const char* text : {"db", "db:", ":key", "a:b:c", "DB:key"}) {
    EXPECT_THAT(ParseSecretKey(text), IsRefused("SECRET:KEY")) << text;
  }
}

class JobFilesTest : public ScratchFolderTest {
 protected:
  struct Entry {
    std::string name;
    std::string contents;
    mode_t mode = AE_IFREG | 0644;
    bool hard_link = false;
    int64_t zeros = 0;  // After the contents.
  };

  // In the format that the name ends in.
  std::string Pack(const std::string& name, const std::vector<Entry>& entries) const {
    const std::string path = root_ / name;
    archive* writer = archive_write_new();
    archive_write_set_format_filter_by_ext(writer, path.c_str());
    archive_write_open_filename(writer, path.c_str());
    for (const Entry& entry : entries) {
      archive_entry* header = archive_entry_new();
      archive_entry_set_pathname(header, entry.name.c_str());
      archive_entry_set_mode(header, entry.mode);
      archive_entry_set_size(header, entry.contents.size() + entry.zeros);
      if (S_ISLNK(entry.mode)) archive_entry_set_symlink(header, "target");
      if (entry.hard_link) archive_entry_set_hardlink(header, "target");
      archive_write_header(writer, header);
      archive_write_data(writer, entry.contents.data(), entry.contents.size());
      archive_entry_free(header);
    }
    archive_write_free(writer);
    return path;
  }

  // By path, with a * after that of an executable.
  using Contents = std::map<std::string, std::string>;
  static absl::StatusOr<Contents> Read(const std::vector<std::string>& files,
                                       const std::vector<std::string>& archives) {
    const absl::StatusOr<proto::PlaceFiles> placed = ReadJobFiles(files, archives);
    if (!placed.ok()) return placed.status();
    Contents contents;
    for (const auto& file : placed->files()) {
      contents[absl::StrCat(file.path(), file.executable() ? "*" : "")] = file.contents();
    }
    return contents;
  }
};

TEST_F(JobFilesTest, PlacesFilesUnderTheirNames) {
  Write("a.txt", "A");
  Write("run", std::string(100'000, 'x'));
  chmod((root_ / "run").c_str(), 0700);
  EXPECT_THAT(
      Read({root_ / "a.txt", "file://" + (root_ / "a.txt#b").string(), root_ / "run"}, {}),
      IsOkAndHolds(Contents{{"a.txt", "A"}, {"b", "A"}, {"run*", std::string(100'000, 'x')}}));
}

TEST_F(JobFilesTest, UnpacksEachFormat) {
  for (const std::string name : {"a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"}) {
    const std::string path = Pack(name, {{"./", "", AE_IFDIR | 0755},
                                         {"./d/é", "1"},
                                         {"empty", ""},
                                         {"run", "2", AE_IFREG | 0755}});
    EXPECT_THAT(Read({}, {path + "#x"}),
                IsOkAndHolds(Contents{{"x/d/é", "1"}, {"x/empty", ""}, {"x/run*", "2"}}))
        << name;
    EXPECT_EQ(Read({}, {path}).value().at(name + "/d/é"), "1");
  }
}

TEST_F(JobFilesTest, RefusesEntriesByName) {
  for (const auto& [entries, cause] : std::vector<std::pair<std::vector<Entry>, std::string>>{
           {{{"d/../../up"}}, "'d/../../up' leaves"},
           {{{"/root"}}, "'/root' leaves"},
           {{{"soft", "", AE_IFLNK | 0777}}, "'soft' is a link"},
           {{{.name = "hard", .hard_link = true}}, "'hard' is a link"},
           {{{"pipe", "", AE_IFIFO | 0644}}, "'pipe' is a link or a special file"},
           {{{"f"}, {"./f"}}, "'x/f' occurs twice"},
           {{{"f"}, {"f/g"}}, "'x/f/g' occurs twice"},
           {{{"f/g"}, {"f"}}, "'x/f' occurs twice"},
           {{{"."}}, "'.' has no file name"},
           {{{std::string(256, 'n')}}, "too long"}}) {
    EXPECT_THAT(Read({}, {Pack("a.tar", entries) + "#x"}), IsRefused("a.tar#x", cause));
  }
}

TEST_F(JobFilesTest, RefusesArguments) {
  Write("a", "not an archive");
  mkfifo((root_ / "pipe").c_str(), 0600);
  for (const auto& [argument, cause] : Cases{{root_ / "gone", "No such file"},
                                             {root_, "is a folder"},
                                             {root_ / "pipe", "not a regular file"},
                                             {root_ / "a#../b", "PATH#NAME"},
                                             {root_ / "a#", "PATH#NAME"},
                                             {"local:///opt/a", "already in the image"},
                                             {"hdfs://host/a", "s3:// or nfs://"}}) {
    EXPECT_THAT(Read({argument}, {}), IsRefused(argument, cause));
  }
  EXPECT_THAT(Read({"https://me:password@host/a"}, {}), IsRefused("'https://...'"));
  EXPECT_THAT(Read({root_ / "a"}, {Pack("b.zip", {{"f"}}) + "#a"}), IsRefused("'a' is used twice"));
  EXPECT_THAT(Read({}, {root_ / "a"}), IsRefused("not a whole zip or tar"));
  const std::string cut = Pack("cut.tar", {{"f", std::string(5000, 'x')}});
  std::filesystem::resize_file(cut, 3000);
  EXPECT_THAT(Read({}, {cut}), IsRefused("not a whole zip or tar"));
}

TEST_F(JobFilesTest, StopsAtTheLimits) {
  const std::string large =
      Pack("large.tar.gz", {{.name = "zeros", .zeros = kMaxJobFilesBytes + 1}});
  EXPECT_THAT(Read({}, {large}), IsRefused("large.tar.gz", "exceed 256 MiB"));
  std::vector<Entry> many(10'001);
  for (size_t i = 0; i < many.size(); ++i) many[i].name = absl::StrCat(i);
  EXPECT_THAT(Read({}, {Pack("many.tar", many)}), IsRefused("more than 10000 files"));
}

}  // namespace
}  // namespace podring::k8s

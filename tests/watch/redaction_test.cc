#include "driver/watch/redaction.h"

#include <absl/strings/str_join.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace podring::watch {
namespace {

std::string Shown(const std::vector<std::string>& words) {
  return absl::StrJoin(RedactCommand(words), " ");
}

TEST(RedactCommand, HidesSecretsInEitherSpellingOfAFlag) {
  EXPECT_EQ(Shown({"--env", "DSN=hunter2", "--env=A=b=c"}),
            "--env 'DSN=(redacted)' '--env=A=(redacted)'");
  EXPECT_EQ(Shown({"-c", "fs.s3a.secret.key=hunter2", "--conf=spark.executorEnv.A=hunter2"}),
            "-c 'fs.s3a.secret.key=(redacted)' '--conf=spark.executorEnv.A=(redacted)'");
  EXPECT_EQ(Shown({"--config", R"(hub={"Token": "hunter2"})"}), "--config 'hub=(redacted)'");
  EXPECT_EQ(Shown({R"(--executor-pod-template={"env": "hunter2"})"}),
            "'--executor-pod-template=(redacted)'");
  EXPECT_EQ(Shown({"--driver-java-options", "-Da=hunter2"}), "--driver-java-options '(redacted)'");
  EXPECT_EQ(Shown({"--data=s3://id:hunter2@bucket/x"}), "'--data=s3://(redacted)@bucket/x'");
}

TEST(RedactCommand, LeavesTheRestFitToPasteIntoAShell) {
  EXPECT_EQ(Shown({"--data", "/keys/day=3", "--config", "width=64", "--pod-template", "pod.yaml"}),
            "--data /keys/day=3 --config width=64 --pod-template pod.yaml");
  EXPECT_EQ(Shown({"it's", "", "$(date) *"}), R"('it'\''s' '' '$(date) *')");
}

TEST(RedactUrls, HidesUsersPasswordsAndQueries) {
  EXPECT_EQ(RedactUrls("cannot read 's3://id:a/b@c@bucket/x' or https://host/y?sig=z today"),
            "cannot read 's3://(redacted)@bucket/x' or https://host/y?(redacted) today");
  EXPECT_EQ(RedactUrls("https://token@host"), "https://(redacted)@host");
  for (const char* harmless :
       {"s3://bucket/run@2/day=3/part-?.csv", "k8s://https://host:6443", "://"}) {
    EXPECT_EQ(RedactUrls(harmless), harmless);
  }
}

}  // namespace
}  // namespace podring::watch

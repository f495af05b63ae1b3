#include "driver/job/settings.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <string>

#include "tests/data/status_matchers.h"

namespace podring {
namespace {

TEST(SettingsTest, EachPlainOneIsReadAndThenComparedUnderItsName) {
  ASSERT_THAT(PlainSettings(), testing::Not(testing::IsEmpty()));
  for (const PlainSetting& setting : PlainSettings()) {
    const size_t bar = setting.placeholder.rfind('|');
    const std::string text = setting.placeholder.empty() ? "yes"
                             : bar == std::string::npos  ? "1"
                                                         : setting.placeholder.substr(bar + 1);
    proto::TrainingSpec spec;
    spec.set_shuffle(true);
    const std::vector<SettingValue> before = SettingValues(spec);
    ASSERT_THAT(ApplySettings({{setting.name, text}}, spec), IsOk());
    const std::vector<SettingValue> after = SettingValues(spec);
    const auto changed =
        std::ranges::mismatch(before, after, {}, &SettingValue::value, &SettingValue::value).in2;
    ASSERT_NE(changed, after.end()) << setting.name;
    EXPECT_EQ(changed->name, "--" + setting.name);
    EXPECT_EQ(changed->value, text);
  }
}

TEST(SettingsTest, RefusesOtherNamesAndValues) {
  proto::TrainingSpec spec;
  EXPECT_THAT(ApplySettings({{"lr", "1"}}, spec), IsRefused("'lr'", "clip-norm"));
  EXPECT_THAT(ApplySettings({{"clip-norm", "0"}}, spec), IsRefused("--clip-norm", "above 0"));
  EXPECT_THAT(ApplySettings({{"erase", "nan"}}, spec), IsRefused("--erase", "from 0 to 1"));
  EXPECT_THAT(ApplySettings({{"crop", "1.5"}}, spec), IsRefused("--crop", "whole number"));
  EXPECT_THAT(ApplySettings({{"precision", "fp8"}}, spec),
              IsRefused("--precision", "float32|bf16"));
}

}  // namespace
}  // namespace podring

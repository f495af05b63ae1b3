#include "driver/job/settings.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <limits>

#include "common/text/quoted.h"

namespace podring {
namespace {

namespace pb = google::protobuf;

// A field that has a setting.
struct Declared {
  std::vector<const pb::FieldDescriptor*> parents;  // From a TrainingSpec.
  const pb::FieldDescriptor* field;

  const proto::Setting& setting() const { return field->options().GetExtension(proto::setting); }
  std::string name() const { return setting().flag().substr(2); }
  bool plain() const { return !setting().help().empty(); }
  bool negated() const { return name().starts_with("no-"); }
};

// A message comes after its own fields.
void FindDeclared(const pb::Descriptor& message,
                  const std::vector<const pb::FieldDescriptor*>& parents,
                  std::vector<Declared>& found) {
  for (int i = 0; i < message.field_count(); ++i) {
    const pb::FieldDescriptor* field = message.field(i);
    if (field->message_type() != nullptr && !field->is_repeated()) {
      std::vector path = parents;
      path.push_back(field);
      FindDeclared(*field->message_type(), path, found);
    }
    if (field->options().HasExtension(proto::setting)) found.push_back({parents, field});
  }
}

std::vector<Declared> AllDeclared() {
  std::vector<Declared> found;
  FindDeclared(*proto::TrainingSpec::descriptor(), {}, found);
  return found;
}

std::string AsFlagValue(const pb::EnumValueDescriptor& value) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(value.name()), {{"_", "-"}});
}

std::string PlaceholderOf(const pb::FieldDescriptor& field) {
  if (field.cpp_type() == pb::FieldDescriptor::CPPTYPE_BOOL) return "";
  if (field.enum_type() == nullptr)
    return field.cpp_type() == pb::FieldDescriptor::CPPTYPE_DOUBLE ? "X" : "N";
  std::vector<std::string> choices(field.enum_type()->value_count());
  for (int i = 0; std::string& choice : choices)
    choice = AsFlagValue(*field.enum_type()->value(i++));
  return absl::StrJoin(choices, "|");
}

absl::Status Assign(const Declared& declared, const std::string& text, pb::Message& message) {
  const pb::FieldDescriptor* field = declared.field;
  const pb::Reflection& access = *message.GetReflection();
  const proto::Setting& setting = declared.setting();
  const auto needs = [&](std::string_view what) {
    return absl::InvalidArgumentError(
        absl::StrCat(setting.flag(), " needs ", what, ", not ", Quoted(text)));
  };
  if (const pb::EnumDescriptor* choices = field->enum_type()) {
    const auto* choice =
        choices->FindValueByName(absl::StrReplaceAll(absl::AsciiStrToUpper(text), {{"-", "_"}}));
    if (choice == nullptr) return needs(PlaceholderOf(*field));
    access.SetEnum(&message, field, choice);
  } else if (field->cpp_type() == pb::FieldDescriptor::CPPTYPE_BOOL) {
    bool given = false;
    if (!absl::SimpleAtob(text, &given)) return needs("true or false");
    // An optional one that is false stays unset, so that it equals the default.
    given != declared.negated() ? access.SetBool(&message, field, true)
                                : access.ClearField(&message, field);
  } else if (field->cpp_type() == pb::FieldDescriptor::CPPTYPE_DOUBLE) {
    const double most = setting.has_most() ? setting.most() : std::numeric_limits<float>::max();
    double given = 0;
    if (!absl::SimpleAtod(text, &given) || !(given >= 0) || given > most ||
        (given == 0 && setting.positive())) {
      return needs(absl::StrCat("a finite number ", setting.positive() ? "above 0" : "from 0",
                                setting.has_most() ? absl::StrCat(" to ", most) : ""));
    }
    access.SetDouble(&message, field, given);
  } else {
    const int least = setting.positive() ? 1 : 0;
    const int most =
        setting.has_most() ? static_cast<int>(setting.most()) : std::numeric_limits<int>::max();
    int given = 0;
    if (!absl::SimpleAtoi(text, &given) || given < least || given > most) {
      return needs(absl::StrCat("a whole number from ", least, " to ", most));
    }
    access.SetInt32(&message, field, given);
  }
  return absl::OkStatus();
}

SettingValue ValueOf(const Declared& declared, const pb::Message& message) {
  const pb::FieldDescriptor* field = declared.field;
  const pb::Reflection& access = *message.GetReflection();
  SettingValue found = {.name = declared.setting().flag(),
                        .shown = field->message_type() == nullptr};
  if (!found.shown) {
    found.value = access.GetMessage(message, field).SerializeAsString();
  } else if (field->enum_type() != nullptr) {
    found.value = AsFlagValue(*access.GetEnum(message, field));
  } else if (field->cpp_type() == pb::FieldDescriptor::CPPTYPE_BOOL) {
    found.value = access.GetBool(message, field) != declared.negated() ? "yes" : "no";
  } else {
    pb::TextFormat::PrintFieldValueToString(message, field, /*index=*/-1, &found.value);
  }
  return found;
}

}  // namespace

std::vector<PlainSetting> PlainSettings() {
  std::vector<PlainSetting> settings;
  for (const Declared& declared : AllDeclared()) {
    if (!declared.plain()) continue;
    settings.push_back({declared.name(), PlaceholderOf(*declared.field), declared.setting().help(),
                        declared.setting().group()});
  }
  return settings;
}

absl::Status ApplySettings(const std::map<std::string, std::string>& settings,
                           proto::TrainingSpec& spec) {
  const std::vector<Declared> all = AllDeclared();
  for (const auto& [name, text] : settings) {
    const auto declared = std::ranges::find(all, name, &Declared::name);
    if (declared == all.end() || !declared->plain()) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quoted(name), " is no setting; choose among ",
          absl::StrJoin(PlainSettings(), ", ",
                        [](std::string* out, const PlainSetting& one) { out->append(one.name); })));
    }
    pb::Message* message = &spec;
    for (const auto* parent : declared->parents)
      message = message->GetReflection()->MutableMessage(message, parent);
    ABSL_RETURN_IF_ERROR(Assign(*declared, text, *message));
  }
  return absl::OkStatus();
}

std::vector<SettingValue> SettingValues(const proto::TrainingSpec& spec) {
  std::vector<SettingValue> values;
  for (const Declared& declared : AllDeclared()) {
    const pb::Message* message = &spec;
    for (const auto* parent : declared.parents)
      message = &message->GetReflection()->GetMessage(*message, parent);
    values.push_back(ValueOf(declared, *message));
  }
  return values;
}

}  // namespace podring

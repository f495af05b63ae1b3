"""Small models of Hugging Face's, as they are."""

import torch
import transformers

WORDS = 50


def model_creator(config):
    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "hidden_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "initializer_range": 0.2}
    dropout = config["dropout"]
    if config["net"] == "bert":
        drops = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        settings = transformers.BertConfig(**sizes, **drops, intermediate_size=48)
        return transformers.BertForSequenceClassification(settings)
    if config["net"] == "gpt2":
        drops = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **drops))
    settings = transformers.LlamaConfig(
        **sizes, intermediate_size=48, num_key_value_heads=2, attention_dropout=dropout
    )
    return transformers.LlamaForCausalLM(settings)


def optimizer_creator(model, _):
    return torch.optim.AdamW(model.parameters(), lr=1e-3, eps=1e-4)

"""Where `param_groups` puts the tensors of real models, which are small and have no values."""

import lightning
import peft
import timm
import torch
import transformers
from test_routing import Routed, mlp, module
from torch import nn

BERT = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=2)
LLAMA = BERT | dict(num_key_value_heads=1, head_dim=8)
SEQ2SEQ = dict(d_model=16, encoder_layers=1, decoder_layers=1)
SEQ2SEQ |= dict(encoder_attention_heads=2, decoder_attention_heads=2)
RESNET = dict(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])

# Each has its configuration, and the patterns of its tensors' names by route.
TRANSFORMERS = {
    "BertForPreTraining": (
        BERT,
        {"muon": "bert.encoder.* bert.pooler.*", "adamw": "bert.embeddings.* cls.*"},
    ),
    "DistilBertModel": (
        dict(dim=16, n_heads=2, n_layers=1),
        {"muon": "transformer.*", "adamw": "embeddings.*"},
    ),
    "T5EncoderModel": (
        dict(d_model=16, d_kv=4, d_ff=24, num_layers=1),
        {"muon": "*.[qkvo] *.wi *.wo", "adamw": "shared *.relative_attention_bias"},
    ),
    "XLNetLMHeadModel": (
        dict(d_model=16, n_head=2, n_layer=1),
        {
            "muon": "*.o *.ff.*",
            "transposed": "*.[qkvr]",
            "adamw": "*.word_embedding *.r_[rsw]_bias *.seg_embed",
        },
    ),
    "GPT2ForSequenceClassification": (
        dict(n_embd=16, n_head=2, n_layer=1),
        {"transposed": "*.c_attn *.c_proj *.c_fc", "adamw": "*.wte *.wpe score"},
    ),
    "LlamaForCausalLM": (LLAMA, {"muon": "*_proj", "adamw": "*.embed_tokens lm_head"}),
    "MixtralForCausalLM": (
        LLAMA,
        {"muon": "*.self_attn.* *.gate", "stacked": "*.experts.*", "adamw": "*_tokens lm_head"},
    ),
    "GptOssForCausalLM": (
        LLAMA,
        {
            "muon": "*.self_attn.* *.router",
            "stacked transposed": "*.experts.*_proj",
            "adamw": "*.embed_tokens *.experts.*_bias lm_head",
        },
    ),
    "Llama4TextModel": (
        LLAMA | dict(intermediate_size=8),  # which makes gate_up_proj square
        {
            "muon": "*.self_attn.* *.router *.shared_expert.*",
            "stacked transposed": "*.experts.*",
            "adamw": "embed_tokens",
        },
    ),
    "MambaForCausalLM": (
        dict(hidden_size=32, num_hidden_layers=1),
        {"muon": "*_proj", "adamw": "*.embeddings *.A_log *.conv1d"},
    ),
    "WhisperForConditionalGeneration": (
        SEQ2SEQ,
        {"muon": "*.conv[12] *_proj *.fc[12]", "adamw": "*.embed_*"},
    ),
    "Wav2Vec2ConformerForCTC": (
        BERT | dict(vocab_size=9, num_conv_pos_embedding_groups=2),
        {
            "muon": "*.feature_* *.pos_conv_embed.* *_dense *.linear_* *.pointwise_conv?",
            "adamw": "*.pos_bias_[uv] *.depthwise_conv lm_head",
        },
    ),
    "Dinov2Model": (
        dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2),
        {"muon": "*.patch_embeddings.* encoder.*", "adamw": "*.position_embeddings"},
    ),
    "SwinForImageClassification": (
        dict(embed_dim=8, depths=[1, 1], num_heads=[2, 2]),
        {
            "muon": "*.projection *_proj *.mlp.* *.reduction",
            "adamw": "*.relative_position_bias_table classifier",
        },
    ),
    "DeiTForImageClassificationWithTeacher": (
        BERT,
        {
            "muon": "*.projection *.attention.* *.mlp.*",
            "adamw": "*.position_embeddings cls_classifier distillation_classifier",
        },
    ),
    "ViTMAEForPreTraining": (
        BERT | dict(decoder_hidden_size=32, decoder_num_hidden_layers=1),
        {"muon": "*.projection *.attention.* *.mlp.*", "adamw": "*_embed *_embeddings *_pred"},
    ),
    "SegformerForSemanticSegmentation": (
        dict(depths=[1, 1, 1, 1]),
        {"muon": "*.patch_embeddings.* *.attention.* *.fc[12]", "adamw": "*.dwconv decode_head.*"},
    ),
    "DetrForObjectDetection": (
        SEQ2SEQ | dict(backbone_config=transformers.ResNetConfig(**RESNET)),
        {
            "muon": "model.backbone.* model.input_projection model.encoder.* model.decoder.*",
            "adamw": "*.query_position_embeddings class_labels_classifier bbox_predictor.*",
        },
    ),
    "HGNetV2ForImageClassification": (
        dict(stage_light_block=[False] * 4, stage_downsample=[False] * 4),
        {"muon": "embedder.* encoder.*", "adamw": "fc"},
    ),
    "DacModel": (
        dict(downsampling_ratios=[2], n_codebooks=1),
        {
            "muon": "encoder.* *_proj decoder.conv1 decoder.*.res_unit*",
            "by axes": "*.conv_t1",
            "adamw": "*.codebook decoder.conv2",
        },
    ),
}

TIMM = {
    "deit_tiny_distilled_patch16_224": (
        dict(depth=1),
        {"muon": "patch_embed.* blocks.*", "adamw": "pos_embed head head_dist"},
    ),
    "test_vit": (dict(num_classes=0), {"muon": "patch_embed.* blocks.*", "adamw": "pos_embed"}),
    "test_resnet": ({}, {"muon": "conv1.* layer*", "adamw": "fc"}),
    "test_convnext": ({}, {"muon": "stem.* *.mlp.* *.downsample.*", "adamw": "*.conv_dw head.fc"}),
    "test_efficientnet": (
        {},
        {
            "muon": "conv_stem *.conv *.conv_exp *.conv_pw* *.se.* conv_head",
            "adamw": "*.conv_dw classifier",
        },
    ),
    "swin_tiny_patch4_window7_224": (
        dict(depths=(1, 1), num_heads=(3, 6)),
        {"muon": "*.proj *.qkv *.mlp.* *.reduction", "adamw": "*_bias_table head.fc"},
    ),
    "levit_128s": (
        dict(depth=(1, 1, 1)),
        {"muon": "stem.* stages.*.linear", "adamw": "*.attention_biases head.* head_dist.*"},
    ),
    "inception_v3": (
        dict(aux_logits=True),
        {"muon": "Conv2d_* Mixed_* AuxLogits.conv*", "adamw": "AuxLogits.fc fc"},
    ),
}


def of_transformers(name):
    kind = getattr(transformers, name)
    with torch.device("meta"):
        return kind(kind.config_class(**TRANSFORMERS[name][0])).requires_grad_()


class Architectures(Routed):
    def test_transformers(self):
        for name, (_, expected) in TRANSFORMERS.items():
            with self.subTest(name):
                self.assert_routed(of_transformers(name), expected)

    def test_timm(self):
        for name, (options, expected) in TIMM.items():
            with self.subTest(name), torch.device("meta"):
                self.assert_routed(timm.create_model(name, **options), expected)

    def test_a_model_inside_a_module_of_ones_own(self):
        wrapper = lightning.LightningModule()
        wrapper.encoder = of_transformers("DistilBertModel")
        self.assert_routed(wrapper, {"muon": "*.transformer.*", "adamw": "*.embeddings.*"})
        wrapper.tags = mlp(16, 16, 3)
        expected = {"muon": "*.transformer.* tags.0", "adamw": "*.embeddings.* tags.1"}
        self.assert_routed(wrapper, expected)

        model = module(projector=nn.Linear(4, 16), text=of_transformers("LlamaForCausalLM"))
        self.assert_routed(model, {"muon": "projector *_proj", "adamw": "*_tokens *.lm_head"})

    def test_adapters(self):
        config = peft.LoraConfig(target_modules=["embed_tokens", "v_proj", "lm_head"])
        model = peft.get_peft_model(of_transformers("LlamaForCausalLM"), config)
        expected = {"muon": "*.v_proj.lora_[AB].*", "adamw": "*.lora_embedding_[AB].* *.lm_head.*"}
        self.assert_routed(model, expected)

        model = peft.get_peft_model(mlp(4, 6, 3), peft.LoraConfig(target_modules=["0", "1"]))
        self.assert_routed(model, {"muon": "*.0.lora_[AB].*", "adamw": "*.1.lora_[AB].*"})
